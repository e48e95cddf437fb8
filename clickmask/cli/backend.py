"""The running backend, as commands reach it."""

import time
from typing import Any

import httpx

from clickmask.cli.output import progress_bar
from clickmask.errors import UnavailableError, error_for_status
from clickmask.http_client import create_client, get_connection_advice
from clickmask.settings import Settings
from clickmask.store.status import Status

_STALLED_SECONDS = 20
_LISTING_SECONDS = 900  # Starting bulk work reads the whole list of tasks.


class Backend:
    def __init__(self, settings: Settings) -> None:
        self._url = settings.url
        self._http = create_client(_LISTING_SECONDS, settings.basic_auth)

    def call(self, method: str, path: str, body: object = None) -> Any:
        return self._request(method, path, body).json()

    def status(self) -> Status:
        return Status.model_validate(self.call("GET", "/status"))

    def download(self, path: str) -> bytes:
        return self._request("GET", path).content

    def follow_bulk(self, path: str, title: str) -> Any:
        """Shows a progress bar until bulk work is done, and returns its counts."""
        with progress_bar() as bar:
            task, last, changed_at = bar.add_task(title), -1, time.monotonic()
            while True:
                counts = self.call("GET", path)
                done = sum(counts[outcome] for outcome in ("done", "failed", "no_room", "dropped"))
                bar.update(task, completed=done, total=counts["total"])
                if done >= counts["total"]:
                    return counts
                if done != last or time.monotonic() - changed_at > _STALLED_SECONDS:
                    if done == last:
                        self._check_somebody_works()
                    last, changed_at = done, time.monotonic()
                time.sleep(0.5)

    def _check_somebody_works(self) -> None:
        status = self.status()
        is_loading = any(not (worker.device or worker.problem) for worker in status.workers)
        if status.worker_problem and not is_loading:
            raise UnavailableError(f"{status.worker_problem} The work stays queued.")
        if not any(status.queued.values()) and not any(worker.is_busy for worker in status.workers):
            raise UnavailableError("A worker died with part of the work. Run this again to do the rest.")

    def _request(self, method: str, path: str, body: object = None) -> httpx.Response:
        try:
            response = self._http.request(method, self._url + path, json=body)
            if not response.is_success:
                raise error_for_status(response.status_code, response.json()["detail"])
        except (httpx.TransportError, ValueError, KeyError) as error:
            raise UnavailableError(
                f"No clickmask backend answers at {self._url}. Run `clickmask up`, or set CLICKMASK_URL."
                + get_connection_advice(httpx.URL(self._url), str(error))
            ) from error
        return response
