"""Proxies and certificate authorities, for each of the three HTTP clients. All servers are on loopback."""

import os
import socket
import ssl
import threading
from socketserver import StreamRequestHandler, TCPServer

import httpx
import pytest
import trustme

from clickmask.cli.backend import Backend
from clickmask.errors import ClickmaskError, InputError, SettingsError, UpstreamError
from clickmask.http_client import get_proxy
from clickmask.images.fetch import ImageFetcher
from clickmask.images.source import ImageSource
from clickmask.labelstudio.client import LabelStudio
from scripts.services import free_port
from tests.support.deployment import settings_of
from tests.support.site import respond_with, running_site


def call_label_studio(url):
    return LabelStudio(settings_of(LABEL_STUDIO_URL=url, LABEL_STUDIO_API_KEY="token")).call("GET", "/a")


def call_backend(url):
    return Backend(settings_of(CLICKMASK_URL=url)).call("GET", "/a")


def fetch_image(url, image_hosts="127.0.0.1,localhost,remote.test"):
    return int(ImageFetcher(settings_of(CLICKMASK_IMAGE_HOSTS=image_hosts)).fetch(ImageSource("1.1", 7, f"{url}/a")))


each_client = pytest.mark.parametrize("get", [call_label_studio, call_backend, fetch_image])


@pytest.fixture(autouse=True)
def _isolate_network(monkeypatch):
    """Clear the developer's proxies. local.test resolves to loopback, and remote.test does not resolve."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    getaddrinfo = socket.getaddrinfo

    def resolve_host(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost", "local.test"):
            raise socket.gaierror("Name or service not known")
        return getaddrinfo("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_host)


@pytest.fixture
def proxy(monkeypatch):
    """An HTTP proxy that answers for remote.test."""
    with running_site() as proxy:
        proxy.serve("http://remote.test/a", b"1")
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        yield proxy


@pytest.fixture
def socks_proxy():
    """A SOCKS5 proxy that answers one HTTP request itself. Yields its port and the hosts that were requested."""
    hosts = []

    class Handler(StreamRequestHandler):
        def handle(self):
            self.rfile.read(3)  # The greeting, with one authentication method.
            self.wfile.write(b"\x05\x00")
            hosts.append(self.rfile.read(self.rfile.read(5)[-1] + 2)[:-2].decode())
            self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
            while self.rfile.readline().strip():
                continue
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n1")

    with TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield server.server_address[1], hosts


@each_client
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_loopback_is_never_proxied(site, proxy, get, host):
    site.serve("/a", b"2")
    assert (get(f"http://{host}:{site.port}"), proxy.requests) == (2, [])


@pytest.mark.parametrize("host", ["127.0.0.2", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0", "LOCALHOST.", "a.localhost"])
def test_every_spelling_of_loopback_selects_no_proxy(proxy, host):
    assert get_proxy(httpx.URL("http://remote.test")) == ("HTTP_PROXY", proxy.url)
    assert get_proxy(httpx.URL(f"http://{host}:8080")) is None


@each_client
def test_a_host_that_only_the_proxy_resolves_is_reached(proxy, get):
    assert get("http://remote.test") == 1


def test_no_proxy_is_honoured(site, proxy, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "fd00::/8, .test")
    site.serve("/a", b"2")
    assert (call_label_studio(f"http://local.test:{site.port}"), proxy.requests) == (2, [])


@pytest.mark.parametrize(("host", "error"), [("remote.test", UpstreamError), ("local.test", InputError)])
def test_an_unlisted_image_host_is_not_requested_from_the_proxy(proxy, host, error):
    with pytest.raises(error, match="CLICKMASK_IMAGE_HOSTS"):
        fetch_image(f"http://{host}", image_hosts="")
    assert proxy.requests == []


@each_client
def test_a_socks_proxy_is_used(socks_proxy, monkeypatch, get):
    port, hosts = socks_proxy
    monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{port}")
    assert (get("http://remote.test"), hosts) == (1, ["remote.test"])


@each_client
def test_a_proxy_failure_names_the_variables(proxy, monkeypatch, get):
    proxy.serve("http://remote.test/a", respond_with(407))
    for proxy_url in (proxy.url, f"127.0.0.1:{free_port()}"):
        monkeypatch.setenv("HTTP_PROXY", proxy_url)
        with pytest.raises(ClickmaskError, match=r"HTTP_PROXY.*remote\.test to NO_PROXY"):
            get("http://remote.test")


@each_client
def test_an_unsupported_proxy_is_named_without_its_password(monkeypatch, get):
    monkeypatch.setenv("ALL_PROXY", f"socks4://user:hunter2@127.0.0.1:{free_port()}")
    with pytest.raises(SettingsError, match="ALL_PROXY") as raised:
        get("http://remote.test")
    assert "hunter2" not in str(raised.value)


@each_client
def test_a_private_certificate_authority_is_named_and_then_trusted(monkeypatch, tmp_path, get):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with running_site(context) as site:
        site.serve("/a", b"2")
        with pytest.raises(ClickmaskError, match="SSL_CERT_FILE"):
            get(site.url)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert get(site.url) == 2
