"""Which hosts a task may make us contact. Tasks come from users, and workers sit inside a network."""

import ipaddress
import socket
from collections.abc import Callable, Iterable
from typing import Any

import httpx

from clickmask.errors import InputError, UpstreamError

_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class HostRules:
    """Public hosts pass. Others must be listed: by name, as name:port, or by network."""

    def __init__(self, listed: Iterable[str]) -> None:
        self._names = set(listed)
        self._networks = []
        for entry in self._names:
            try:
                self._networks.append(ipaddress.ip_network(entry, strict=False))
            except ValueError:
                continue

    def guard(self, url: httpx.URL) -> Callable[[str, dict[str, Any]], None]:
        """Refuses `url` before connecting, or returns the httpx trace hook that checks the connection.

        The second check is for a name that resolves differently the next time.
        """
        host, port = url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80)
        is_listed = not self._names.isdisjoint({host, url.host, f"{host}:{port}", f"[{host}]:{port}"})
        if not is_listed:
            try:
                answers = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            except (OSError, UnicodeError) as error:
                raise UpstreamError(
                    f"The image host {host} has no address ({error}), so it cannot be verified as public. "
                    "If only your proxy resolves it, add it to CLICKMASK_IMAGE_HOSTS."
                ) from error
            for *_, address in answers:
                self._check(host, str(address[0]))
        is_direct = False

        def check_peer(event: str, details: dict[str, Any]) -> None:
            nonlocal is_direct
            if event == "connection.connect_tcp.started":
                is_direct = details["host"] == host  # Otherwise the peer is the operator's proxy.
            elif event == "connection.connect_tcp.complete" and is_direct and not is_listed:
                stream = details["return_value"]
                try:
                    self._check(host, stream.get_extra_info("server_addr")[0])
                except InputError:
                    stream.close()
                    raise

        return check_peer

    def _check(self, host: str, address: str) -> None:
        ip = ipaddress.ip_address(address)
        if isinstance(ip, ipaddress.IPv6Address):
            ip = ip.ipv4_mapped or (ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip)
        if (ip.is_multicast or not ip.is_global) and not any(ip in network for network in self._networks):
            raise InputError(
                f"The image host {host} is on a private or loopback network. "
                "To allow it, add it to CLICKMASK_IMAGE_HOSTS."
            )
