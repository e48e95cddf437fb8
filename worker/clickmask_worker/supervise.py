"""The train job. Each run gets a process of its own, so that it can be cancelled and gives its memory back."""

import ctypes.util
import logging
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from redis import RedisError

from clickmask.errors import ClickmaskError
from clickmask.processes import Child
from clickmask.settings import Settings
from clickmask.store.connection import connect
from clickmask.store.files import read_record, write_record
from clickmask.store.runs import MAX_RUN_SECONDS, Run, Runs
from clickmask.store.status import Failure, StatusBoard
from clickmask.store.versions import Versions

log = logging.getLogger(__name__)


class Supervisor:
    """Importing torch takes seconds. A run on CUDA is short, so there the next one's process starts in advance."""

    def __init__(self, settings: Settings, is_stopping: Callable[[], bool]) -> None:
        self._weights_dir = settings.weights_dir
        self._redis = connect(settings)
        self._is_stopping = is_stopping
        self._stands_by = settings.device != "cpu" and bool(ctypes.util.find_library("cuda"))
        self._get_ready()

    def run(self, run: Run) -> None:
        runs = Runs(self._redis, self._weights_dir, run.project)
        log.info(
            "Training project %s, run %s",
            run.project,
            run.id,
            extra=(fields := {"project": run.project, "run": run.id}),
        )
        try:
            run = self._watch(runs, run.model_copy(update={"state": "running", "stage": "Starting"}))
        except ClickmaskError as error:
            run = run.model_copy(update={"state": "failed", "message": str(error)})
        if run.is_aborted:
            self._recover_version(run)
        log.info("Run %s %s: %s", run.id, run.state, run.message, extra=fields)
        try:
            runs.finish(run)
            if run.state == "failed":
                StatusBoard(self._redis).report(Failure(project=run.project, cause=f"Training failed. {run.message}"))
        except (ClickmaskError, RedisError) as error:
            log.warning("Cannot record run %s: %s", run.id, error)
        self.close()
        self._get_ready()

    def close(self) -> None:
        if self._child:
            self._child.stop()
        self._scratch.cleanup()

    def _recover_version(self, run: Run) -> None:
        """The process may have ended between storing its version and recording that in `run`."""
        versions = Versions(self._weights_dir, run.project, run.options.kind)
        with suppress(ClickmaskError):
            if version := next((version for version in versions.readable() if version.run == run.id), None):
                run.record_version(version.number, versions.state(), version.figures["reason"])

    def _get_ready(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="clickmask-run-")
        # The child waits for this file and then keeps it up to date, so it needs no Redis to go on.
        self._record = Path(self._scratch.name) / "run.json"
        self._child: Child | None = None
        if self._stands_by:
            self._running_child()

    def _running_child(self) -> Child:
        if not self._child or self._child.process.poll() is not None:
            command = [sys.executable, "-P", "-m", "clickmask_worker.train", str(self._record)]
            self._child = Child("Training", ["nice", "-n", "19", *command])  # Clicks and embeddings go first.
        return self._child

    def _watch(self, runs: Runs, run: Run) -> Run:
        child = self._running_child()
        write_record(self._record, run)
        deadline, ending = time.monotonic() + MAX_RUN_SECONDS, None
        while not ending and not run.is_over:
            with suppress(RedisError):
                runs.publish(run)
                if runs.is_cancelled(run):
                    ending = {"state": "cancelled", "message": "Cancelled."}
            time.sleep(0.2)
            if cause := self._why_it_cannot_finish(child, deadline):
                ending = {"state": "failed", "message": cause}
            if ending:
                child.stop()
            run = read_record(self._record, Run) or run
        return run if run.is_over else run.model_copy(update=ending)

    def _why_it_cannot_finish(self, child: Child, deadline: float) -> str | None:
        if self._is_stopping():
            return "The training worker was stopped. Start the run again."
        if time.monotonic() > deadline:
            return f"It took more than {MAX_RUN_SECONDS // 3600} hours."
        if (status := child.process.poll()) is not None:
            return f"The training process ended with status {status}. See the worker's log, and its free memory."
        return None
