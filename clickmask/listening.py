"""Where a backend may listen."""

import ipaddress
import socket

from clickmask.errors import SettingsError
from clickmask.settings import Settings


def check_address(settings: Settings, host: str, port: int) -> None:
    try:
        answers = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        is_loopback = all(ipaddress.ip_address(address[0]).is_loopback for *_, address in answers)
        if not is_loopback and not settings.basic_auth:
            raise SettingsError(
                f"Listening on {host or 'all addresses'} would let anyone on the network use this backend. "
                "Set BASIC_AUTH_USER and BASIC_AUTH_PASS, or listen on 127.0.0.1."
            )
        socket.create_server((str(answers[0][4][0]), port), family=answers[0][0]).close()
    except OSError as error:
        raise SettingsError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --host or --port."
        ) from error
