"""A running `clickmask up`, and the command line beside it."""

import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import httpx
from redis import Redis

from clickmask.processes import Child
from clickmask.settings import Settings
from scripts import services

CREDENTIALS = {"BASIC_AUTH_USER": "operator", "BASIC_AUTH_PASS": "open sesame"}


def settings_of(**values):
    return Settings.model_validate(values)


def run_command(*arguments, settings=None, cwd=sys.prefix):
    command = [sys.executable, "-m", "clickmask", *map(str, arguments)]
    env = services.clean_env(settings or {})
    return subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=900, check=False)


@dataclass
class Deployment:
    http: httpx.Client
    settings: dict
    child: Child
    log: Path

    @cached_property
    def redis(self):
        return Redis.from_url(self.settings["REDIS_URL"])

    def results(self, request):
        response = self.http.post("/predict", json=request)
        assert response.status_code == 200, response.text
        return response.json()["results"]

    def regions(self, request):
        (prediction,) = self.results(request)
        return prediction["result"]

    def encoder_runs(self):
        return sum(worker["embedded"] for worker in self.http.get("/status").json()["workers"])

    def list_failures(self, task):
        return [failure["cause"] for failure in self.http.get("/status").json()["failures"] if failure["task"] == task]

    def metrics(self):
        return self.http.get("/metrics").text

    def run(self, *arguments, **settings):
        return run_command(*arguments, settings=self.settings | settings)


@contextmanager
def deployed(folder, settings, command=("up",), workers=1, python=sys.executable):
    """Waits until the model and `workers` workers are ready; with None, only until it listens."""
    port, log = services.free_port(), folder / f"{command[0]}.log"
    settings = CREDENTIALS | {"CLICKMASK_URL": f"http://127.0.0.1:{port}"} | settings
    with (
        log.open("ab") as output,
        services.clickmask(*command, "--port", str(port), settings=settings, log=output, python=python) as child,
        httpx.Client(base_url=settings["CLICKMASK_URL"], auth=tuple(CREDENTIALS.values()), timeout=100) as http,
    ):
        services.wait_until(lambda: http.get("/health") if workers is None else services.is_ready(http, workers), child)
        yield Deployment(http, settings, child, log)
