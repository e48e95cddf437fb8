"""The commands that keep running."""

import logging
import os
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from clickmask.listening import check_address
from clickmask.processes import Child, interrupt_on_termination, start_private_redis
from clickmask.settings import load_settings

log = logging.getLogger(__name__)

BAD_SETTINGS = os.EX_CONFIG

Host = Annotated[str, typer.Option(help="Anything but loopback needs BASIC_AUTH_USER and BASIC_AUTH_PASS.")]
Port = Annotated[int, typer.Option(min=1, max=65535)]


def up(
    host: Host = "127.0.0.1",
    port: Port = 9090,
    workers: Annotated[int, typer.Option(min=1, help="One fills a GPU or all cores.")] = 1,
) -> None:
    """Run a backend and workers, and a private Redis unless REDIS_URL is set."""
    settings = load_settings()
    check_address(settings, host, port)
    interrupt_on_termination()
    with suppress(KeyboardInterrupt), ExitStack() as running:
        children, env = [], dict(os.environ)
        if not settings.redis_url:
            folder = Path(running.enter_context(tempfile.TemporaryDirectory(prefix="clickmask-")))
            redis, env["REDIS_URL"] = start_private_redis(folder)
            running.callback(redis.stop)
            children.append(redis)
        roles = [(["worker", f"--index={index}"], _share_of_cores(workers) | env) for index in range(workers)]
        roles += [(["worker", "--training"], env), (["serve", "--host", host, "--port", str(port)], env)]
        for role, role_env in roles:
            children.append(Child(f"clickmask {role[0]}", [sys.executable, "-P", "-m", "clickmask", *role], role_env))
            running.callback(children[-1].stop)
        log.info("Starting at http://%s:%d for Label Studio at %s", host, port, settings.label_studio_url)
        _keep_running(children)


def serve(host: Host = "127.0.0.1", port: Port = 9090) -> None:
    """Run one backend: the HTTP service that Label Studio calls."""
    settings = load_settings()
    check_address(settings, host, port)
    from clickmask_backend.server import run_backend

    run_backend(settings, host, port)


def worker(
    training: Annotated[bool, typer.Option("--training", help="Fine-tune instead.")] = False,
    index: Annotated[int, typer.Option(min=0, help="Among this host's workers. It selects the GPU.")] = 0,
) -> None:
    """Run one worker: it embeds images for all backends on its Redis."""
    from clickmask_worker.runner import run_training_worker, run_worker

    if training:
        run_training_worker(load_settings())
    else:
        run_worker(load_settings(), index)


def _share_of_cores(workers: int) -> dict[str, str]:
    """Workers that each took all cores would spend most of their time waiting for their own threads."""
    cores = os.process_cpu_count() or 1
    return {"OMP_NUM_THREADS": str(max(1, cores // workers))} if workers > 1 else {}


def _keep_running(children: list[Child]) -> None:
    while True:
        time.sleep(1)
        for child in children:
            if (status := child.process.poll()) == BAD_SETTINGS:
                raise typer.Exit(BAD_SETTINGS)  # It has said why.
            if status is not None:
                log.warning("%s ended with status %d. Starting it again.", child.name, status)
                child.start()
