"""`clickmask health`."""

import socket
from contextlib import suppress

from clickmask.errors import UnavailableError
from clickmask.settings import Settings, load_settings


def health() -> None:
    """Succeed if a backend or a worker is alive on this host. It is the container's health check."""
    settings = load_settings()
    if not _has_backend(settings) and not (settings.redis_url and _has_worker(settings)):
        raise UnavailableError(f"No backend answers at {settings.url}, and no worker of this host is in Redis.")
    print("Alive.")


def _has_backend(settings: Settings) -> bool:
    from clickmask.cli.backend import Backend

    with suppress(UnavailableError):
        return bool(Backend(settings).call("GET", "/health"))
    return False


def _has_worker(settings: Settings) -> bool:
    from clickmask.store.connection import connect, explaining_redis_errors
    from clickmask.store.status import StatusBoard

    with explaining_redis_errors():
        board = StatusBoard(connect(settings))
        return any(
            it.name.rpartition("-")[0] == socket.gethostname() for it in board.workers() + board.workers(trains=True)
        )
