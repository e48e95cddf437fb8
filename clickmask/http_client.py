"""The HTTP client that every outgoing request uses: its proxies, its trusted CAs, and advice when they fail."""

import ipaddress
import urllib.request
from functools import cache
from typing import NamedTuple

import httpx
from socksio import SOCKSError

from clickmask.errors import SettingsError

_CONNECT_TIMEOUT_SECONDS = 5


class Proxy(NamedTuple):
    variable: str  # The environment variable that holds `url`.
    url: str


def create_client(timeout_seconds: float, auth: tuple[str, str] | None = None) -> httpx.Client:
    """Return a client that uses the environment's proxies, except for loopback hosts."""
    return httpx.Client(transport=_ProxyRouter(), timeout=create_timeout(timeout_seconds), auth=auth)


def create_timeout(seconds: float) -> httpx.Timeout:
    return httpx.Timeout(seconds, connect=min(seconds, _CONNECT_TIMEOUT_SECONDS))


def get_proxy(url: httpx.URL) -> Proxy | None:
    """Return the environment's proxy for `url`, or None for a direct connection."""
    if _is_loopback(url.host):
        return None
    proxies = urllib.request.getproxies()
    scheme = url.scheme if url.scheme in proxies else "all"
    if not (address := proxies.get(scheme)) or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    return Proxy(f"{scheme.upper()}_PROXY", address if "://" in address else f"http://{address}")


def get_connection_advice(url: httpx.URL, reason: str = "") -> str:
    """Return sentences to append to the message of a request that failed for `reason`, or ""."""
    if "CERTIFICATE_VERIFY_FAILED" in reason:
        return " If a private CA issued the certificate, set the environment variable SSL_CERT_FILE to its PEM file."
    if proxy := get_proxy(url):
        return f" The request used the proxy in {proxy.variable}. To connect directly, add {url.host} to NO_PROXY."
    return ""


class _ProxyRouter(httpx.BaseTransport):
    """Selects a proxy for each request. httpx's own selection cannot exempt a network such as 127.0.0.0/8."""

    def __init__(self) -> None:
        self._get_transport = cache(_create_transport)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        try:
            return self._get_transport(get_proxy(request.url)).handle_request(request)
        except SOCKSError as error:
            raise httpx.ProxyError(f"SOCKS5 handshake failed: {error}") from error


def _create_transport(proxy: Proxy | None) -> httpx.HTTPTransport:
    """Trust certifi's CAs and the system's. OpenSSL takes the latter from SSL_CERT_FILE and SSL_CERT_DIR, if set."""
    context = httpx.create_ssl_context(trust_env=False)
    context.load_default_certs()
    if not proxy:
        return httpx.HTTPTransport(verify=context)
    try:
        return httpx.HTTPTransport(verify=context, proxy=proxy.url)
    except ValueError, httpx.InvalidURL:
        # httpx's message would repeat the URL, which may hold credentials.
        raise SettingsError(f"{proxy.variable} must be an http://, https:// or socks5:// URL.") from None


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.removesuffix(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified
