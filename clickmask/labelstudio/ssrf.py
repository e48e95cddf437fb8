"""Label Studio settings that exempt the backend's address from SSRF protection.

Label Studio has no allowlist, so these replace its default blocklist with a copy that omits the address.
"""

import socket
from collections.abc import Iterable
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import urlsplit

# The defaults of `validate_ip` in Label Studio 1.23, with adjacent and nested subnets merged.
DEFAULT_BANNED_SUBNETS = (
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.88.99.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",
    "::/127",
    "::ffff:0:0/96",
    "::ffff:0:0:0/96",
    "64:ff9b::/96",
    "64:ff9b:1::/48",
    "100::/64",
    "2001::/32",
    "2001:20::/28",
    "2001:db8::/32",
    "2002::/16",
    "fc00::/7",
    "fe80::/10",
    "ff00::/8",
)


def build_ssrf_settings(allowed_addresses: Iterable[str]) -> dict[str, str]:
    """Return the environment variables that ban every reserved IP address except `allowed_addresses`."""
    subnets: list[Any] = [ip_network(subnet) for subnet in DEFAULT_BANNED_SUBNETS]
    for address in map(ip_address, allowed_addresses):
        subnets = [
            remainder
            for subnet in subnets
            for remainder in (sorted(subnet.address_exclude(ip_network(address))) if address in subnet else [subnet])
        ]
    return {
        "SSRF_PROTECTION_ENABLED": "true",
        "ML_BLOCK_LOCAL_IP": "true",
        "USE_DEFAULT_BANNED_SUBNETS": "false",
        "USER_ADDITIONAL_BANNED_SUBNETS": ",".join(map(str, subnets)),
    }


def format_ssrf_instructions(*urls: str) -> str:
    """Return instructions that allow the hosts of `urls`, as this machine resolves them."""
    addresses: set[str] = set()
    for host in (urlsplit(url).hostname for url in urls):
        try:
            addresses |= {str(socket_address[0]) for *_, socket_address in socket.getaddrinfo(host, None)}
        except socket.gaierror:
            return (
                f"The settings that allow only {host} depend on its IP address, and it does not resolve here. "
                f"Run `getent hosts {host}` where Label Studio runs, and use that address in --backend-url."
            )
    variables = [f"{name}={value}" for name, value in build_ssrf_settings(addresses).items()]
    heading = f"To allow only {' and '.join(sorted(addresses))} (all ports), restart Label Studio with:"
    return "\n".join([heading, *variables])
