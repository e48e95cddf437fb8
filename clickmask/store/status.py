"""What is alive and what went wrong lately, for the status page and `clickmask doctor`."""

from datetime import UTC, datetime
from typing import Annotated, cast

from pydantic import AfterValidator, BaseModel, Field
from redis import Redis

from clickmask.logs import redacted
from clickmask.store.connection import redis_key

HEARTBEAT_SECONDS = 2
NO_WORKER = "No worker is running. Start `clickmask worker` with the same REDIS_URL."
_WORKERS, _FAILURES, _FAILURE_COUNT = redis_key("workers"), redis_key("failures"), redis_key("failure-count")
_FAILURES_KEPT = 100


class WorkerState(BaseModel):
    name: str
    model: str
    device: str | None = None  # None until the model is loaded.
    fingerprint: str | None = None  # Of the weights and the embedding format. None until the model is loaded.
    problem: str | None = None
    embedded: int = 0
    is_busy: bool = False
    trains: bool = False


class Failure(BaseModel):
    project: str
    task: int | None = None
    cause: Annotated[str, AfterValidator(lambda text: redacted(text[:1000]))]
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))


class Status(BaseModel):
    """The answer to GET /status."""

    model: str
    model_problem: str | None
    fingerprint: str | None = None  # The backend's, as in `WorkerState`.
    redis_problem: str | None = None
    workers: list[WorkerState] = []
    trainers: list[WorkerState] = []
    queued: dict[str, int] = {}
    failures: list[Failure] = []
    failure_count: int = 0
    cache_bytes: int = 0

    @property
    def worker_problem(self) -> str | None:
        # All workers share the queues, so a single mismatched worker fails every job that it dequeues.
        for worker in self.workers:
            if self.fingerprint and worker.fingerprint not in (None, self.fingerprint):
                return (
                    f"Worker {worker.name} has other weights ({worker.model}, {worker.fingerprint}) than the backend "
                    f"({self.model}, {self.fingerprint}). Give both the same CLICKMASK_MODEL and release."
                )
        if any(worker.device for worker in self.workers):
            return None
        return next((it.problem or "The workers are still loading the model." for it in self.workers), NO_WORKER)

    @property
    def problems(self) -> list[str]:
        """What would keep a click on a new image from its mask."""
        return list(filter(None, (self.model_problem, self.redis_problem or self.worker_problem)))


class StatusBoard:
    """rq's own list of workers lacks those that are loading, and keeps the dead for minutes."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis

    def announce(self, worker: WorkerState) -> None:
        key = redis_key("worker", worker.name)
        self._redis.set(key, worker.model_dump_json(), ex=4 * HEARTBEAT_SECONDS)
        self._redis.sadd(_WORKERS, key)

    def withdraw(self, worker: WorkerState) -> None:
        self._redis.delete(redis_key("worker", worker.name))

    def workers(self, *, trains: bool = False) -> list[WorkerState]:
        keys = sorted(cast(set[bytes], self._redis.smembers(_WORKERS)))
        states = cast(list[bytes | None], self._redis.mget(keys)) if keys else []
        if gone := [key for key, state in zip(keys, states, strict=True) if not state]:
            self._redis.srem(_WORKERS, *gone)
        alive = (WorkerState.model_validate_json(state) for state in states if state)
        return [worker for worker in alive if worker.trains == trains]

    def report(self, failure: Failure) -> None:
        """A repeat takes the place of the one before it, so that it cannot push all others out."""
        with self._redis.pipeline() as together:
            for earlier in self.failures():
                if (earlier.project, earlier.task, earlier.cause) == (failure.project, failure.task, failure.cause):
                    together.lrem(_FAILURES, 1, earlier.model_dump_json())
            together.lpush(_FAILURES, failure.model_dump_json())
            together.ltrim(_FAILURES, 0, _FAILURES_KEPT - 1)
            together.incr(_FAILURE_COUNT)
            together.execute()

    def failure_count(self) -> int:
        return int(cast(bytes | None, self._redis.get(_FAILURE_COUNT)) or 0)

    def failures(self) -> list[Failure]:
        """Newest first."""
        stored = cast(list[bytes], self._redis.lrange(_FAILURES, 0, -1))
        return [Failure.model_validate_json(failure) for failure in stored]
