"""Training runs: the one in progress is in Redis, and finished ones are in the weights folder."""

import secrets
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Literal, cast

from pydantic import Field
from redis import Redis
from rq import Queue
from rq.serializers import JSONSerializer

from clickmask.errors import ClickmaskError
from clickmask.store.connection import redis_key
from clickmask.store.files import Stored, read_record, write_record
from clickmask.store.versions import State, project_folder
from clickmask.training.options import Kind, TrainingOptions

TRAIN, TRAINING_QUEUE = "train", "clickmask-training"
MAX_RUN_SECONDS = 4 * 3600
_QUEUED_SECONDS = 24 * 3600
_SILENT_SECONDS = 15  # A run whose worker has said nothing for this long is lost.


def _stamp(seconds_ago: int = 0) -> str:
    return f"{datetime.now(UTC) - timedelta(seconds=seconds_ago):%Y%m%d-%H%M%S}"


class Run(Stored):
    id: str = Field(default_factory=lambda: f"{_stamp()}-{secrets.token_hex(2)}")
    project: str
    options: TrainingOptions = TrainingOptions()
    annotated_tasks: int = 0  # When it was asked for.
    state: Literal["queued", "running", "promoted", "kept", "rejected", "failed", "cancelled"] = "queued"
    stage: str = "Waiting for a training worker"
    progress: float = 0
    message: str = ""
    version: int | None = None
    has_report: bool = False

    @property
    def is_over(self) -> bool:
        return self.state not in ("queued", "running")

    @property
    def is_aborted(self) -> bool:
        """Whether it ended without a decision of the gate."""
        return self.state in ("failed", "cancelled")

    def record_version(self, version: int, state: State, reason: str) -> None:
        """Ends the run with the `version` that it stored. `state` is the project's, after that."""
        self.version = version
        if version in state.served:
            self.state, news = "promoted", "is now in service"
        else:
            self.state, news = "kept", "is stored but not served, because another one was chosen by hand"
        self.message = f"Version {version} {news}. {reason}"


def _read_if_valid(file: Path) -> Run | None:
    with suppress(ClickmaskError):
        return read_record(file, Run)
    return None


class Runs:
    def __init__(self, redis: Redis, weights_dir: Path, project: str) -> None:
        self._redis = redis
        self._queue = Queue(TRAINING_QUEUE, redis, serializer=JSONSerializer)
        self._folder = project_folder(weights_dir, project) / "runs"
        self._active_key = redis_key("active-run", project)

    @staticmethod
    def training_projects(redis: Redis) -> set[str]:
        return {key.decode().rpartition(":")[2] for key in redis.scan_iter(redis_key("active-run", "*"), 5000)}

    def start(self, run: Run) -> Run:
        """Returns the project's run in progress, which is `run` unless there was one already."""
        while not self._redis.set(self._active_key, run.model_dump_json(), nx=True, ex=_QUEUED_SECONDS):
            if active := self.active():
                return active
        self._queue.enqueue_call(
            TRAIN,
            args=[run.model_dump(mode="json")],
            job_id=run.id,
            description=TRAIN,
            timeout=MAX_RUN_SECONDS + 60,
            ttl=_QUEUED_SECONDS,
            result_ttl=0,
            failure_ttl=60,
        )
        return run

    def active(self) -> Run | None:
        if not (run := self._read(self._active_key)):
            return None
        # Its job may have been lost, or its worker have died between taking it and saying so.
        is_taken = run.state == "queued" and run.id not in self._queue.job_ids
        if is_taken and self._redis.ttl(self._active_key) > _SILENT_SECONDS and run.id < _stamp(_SILENT_SECONDS):
            self._redis.expire(self._active_key, _SILENT_SECONDS)
        return run

    def get(self, run_id: str) -> Run | None:
        if (active := self.active()) and active.id == run_id:
            return active
        return self._read(redis_key("finished-run", run_id)) or read_record(self._folder / f"{run_id}.json", Run)

    def finished(self, limit: int, kind: Kind | None = None) -> list[Run]:
        """Newest first, without unreadable records."""
        runs = (_read_if_valid(file) for file in sorted(self._folder.glob("[0-9]*.json"), reverse=True))
        return list(islice((run for run in runs if run and kind in (None, run.options.kind)), limit))

    def report_file(self, run_id: str) -> Path:
        return self._folder / f"{run_id}.html"

    def publish(self, run: Run) -> None:
        self._redis.set(self._active_key, run.model_dump_json(), ex=_SILENT_SECONDS)

    def finish(self, run: Run) -> None:
        try:
            write_record(self._folder / f"{run.id}.json", run)
        finally:  # With a full disk, Redis alone can tell how it ended.
            self._redis.set(redis_key("finished-run", run.id), run.model_dump_json(), ex=3600)
            if (active := self.active()) and active.id == run.id:
                self._redis.delete(self._active_key)

    def cancel(self, run: Run) -> None:
        self._redis.set(redis_key("cancelled-run", run.id), 1, ex=_QUEUED_SECONDS)
        if self._queue.remove(run.id):
            self.finish(run.model_copy(update={"state": "cancelled", "message": "Cancelled before it started."}))

    def is_cancelled(self, run: Run) -> bool:
        return bool(self._redis.exists(redis_key("cancelled-run", run.id)))

    def _read(self, key: str) -> Run | None:
        stored = cast(bytes | None, self._redis.get(key))
        return Run.model_validate_json(stored) if stored else None
