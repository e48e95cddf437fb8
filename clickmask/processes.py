"""Child processes that end when their parent does."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from clickmask.errors import SettingsError

_PR_SET_PDEATHSIG = 1


@dataclass
class Child:
    """Has its own process group, so that Ctrl-C reaches only the parent, which stops its children in order."""

    name: str
    command: Sequence[str]
    env: dict[str, str] | None = None
    log: IO[bytes] | None = None
    cwd: Path | None = None

    def __post_init__(self) -> None:
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(
            self.command,
            env=self.env,
            cwd=self.cwd,
            stdin=subprocess.DEVNULL,
            stdout=self.log,
            stderr=self.log,
            process_group=0,
            preexec_fn=_end_with_parent if sys.platform == "linux" else None,
        )

    def stop(self, grace_seconds: float = 5) -> None:
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(grace_seconds)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def start_private_redis(folder: Path) -> tuple[Child, str]:
    """Returns a redis-server that only this user can reach and that writes nothing to disk, and its URL."""
    if not (program := shutil.which("redis-server")):
        raise SettingsError(
            "redis-server is not installed. Install it (apt install redis-server, brew install redis), "
            "or set REDIS_URL."
        )
    socket = folder / "redis.sock"
    options = {
        "port": 0,
        "unixsocket": socket,
        "unixsocketperm": 700,
        "save": "",
        "dir": folder,
        "logfile": "log",
    }
    redis = Child("Redis", [program, *(word for key, value in options.items() for word in (f"--{key}", str(value)))])
    while not socket.exists():
        if redis.process.poll() is not None:
            raise SettingsError(f"redis-server did not start: {(folder / 'log').read_text()[-500:]}")
        time.sleep(0.01)
    return redis, f"unix://{socket}"


def interrupt_on_termination() -> None:
    """Makes `kill` and a closed terminal act as Ctrl-C. A second one cannot cut the clean-up short."""
    endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def interrupt(*_: object) -> None:
        for ending in endings:
            signal.signal(ending, signal.SIG_IGN)
        raise KeyboardInterrupt

    for ending in endings:
        signal.signal(ending, interrupt)


def _end_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
