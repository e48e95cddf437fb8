"""Starts Label Studio and clickmask on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import httpx

from clickmask.labelstudio.ssrf import build_ssrf_settings
from clickmask.processes import Child

ROOT = Path(__file__).parent.parent
LABEL_STUDIO = ROOT / ".venv-label-studio/bin/label-studio"
EMPTY_DATABASE = ROOT / ".venv-label-studio/empty.sqlite3"
USER = "demo@example.com"

_DATABASE = "label_studio.sqlite3"
_LABEL_STUDIO_ENV = {
    # No calls to the outside.
    "COLLECT_ANALYTICS": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
    "LATEST_VERSION_CHECK": "false",
    "FEATURE_FLAGS_OFFLINE": "true",
    # Its tips have no switch, so they get a proxy that refuses.
    "https_proxy": "http://127.0.0.1:9",
    **build_ssrf_settings(["127.0.0.1"]),
}
_OUR_SETTINGS = ("CLICKMASK_", "LABEL_STUDIO_", "BASIC_AUTH_", "REDIS_URL")


def free_port(preferred: int = 0) -> int:
    with suppress(OSError), socket.create_server(("127.0.0.1", preferred)) as server:
        return int(server.getsockname()[1])
    return free_port()


def clean_env(settings: Mapping[str, str]) -> dict[str, str]:
    """This process's environment with only the given settings, and the checkout's weights folder."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_OUR_SETTINGS)}
    return inherited | {"CLICKMASK_WEIGHTS_DIR": str(ROOT / "model_weights"), **settings}


def create_api_client(url: str, token: str | None = None) -> httpx.Client:
    """Return a client for a server on loopback. It ignores proxies."""
    headers = {"Authorization": f"Token {token}"} if token else {}
    return httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False)


def wait_until(is_ready: Callable[[], object], child: Child, seconds: float = 600) -> None:
    deadline = time.monotonic() + seconds
    while child.process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if is_ready():
                return
        time.sleep(0.2)
    raise RuntimeError(f"{child.name} did not start. See its log.")


def make_empty_database() -> None:
    """Label Studio's migrations take most of a minute, so they are part of installing it."""
    with tempfile.TemporaryDirectory() as folder:
        env = clean_env(_LABEL_STUDIO_ENV | {"LABEL_STUDIO_BASE_DATA_DIR": folder})
        subprocess.run([LABEL_STUDIO, "version"], env=env, cwd=folder, stdout=subprocess.DEVNULL, check=True)
        shutil.move(Path(folder, _DATABASE), EMPTY_DATABASE)


@contextmanager
def label_studio(folder: Path, port: int, password: str, token: str, **env: str) -> Iterator[str]:
    """Yields its URL."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / _DATABASE).exists():
        shutil.copy(EMPTY_DATABASE, folder / _DATABASE)
    command = [str(LABEL_STUDIO), "start", "--no-browser", "--internal-host", "127.0.0.1", "--port", str(port)]
    command += ["--username", USER, "--password", password, "--user-token", token, "--enable-legacy-api-token"]
    env = clean_env(_LABEL_STUDIO_ENV | {"LABEL_STUDIO_BASE_DATA_DIR": str(folder)} | env)
    with (folder / "label-studio.log").open("wb") as log:
        child = Child("Label Studio", command, env, log, cwd=folder)
        try:
            wait_until(lambda: create_api_client(f"http://127.0.0.1:{port}").get("/health").is_success, child)
            yield f"http://127.0.0.1:{port}"
        finally:
            child.stop()


@contextmanager
def clickmask(
    *arguments: str, settings: Mapping[str, str], log: IO[bytes] | None = None, python: str = sys.executable
) -> Iterator[Child]:
    # Away from the checkout, whose .env belongs to its owner.
    command = [python, "-m", "clickmask", *arguments]
    child = Child("clickmask", command, clean_env(settings), log, cwd=Path(sys.prefix))
    try:
        yield child
    finally:
        child.stop(grace_seconds=30)


def is_ready(backend: httpx.Client, workers: int = 1) -> bool:
    status = backend.get("/status").json()
    return not status["model_problem"] and sum(bool(worker["device"]) for worker in status["workers"]) >= workers
