"""The jobs that backends hand to workers, and how their failures come back."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from itertools import batched, takewhile
from typing import cast

from pydantic import BaseModel
from redis import Redis
from rq import Queue
from rq.serializers import JSONSerializer

from clickmask.errors import ClickmaskError, UnavailableError, error_for_status
from clickmask.geometry import Window
from clickmask.images.source import ImageSource
from clickmask.labelstudio.config import TaskImage
from clickmask.store.connection import redis_key

EMBED, EMBED_MANY, PRELABEL = "embed", "embed_many", "prelabel"
MAX_QUEUED = 10_000

_JOB_SECONDS = 600
_BULK_SECONDS = 7 * 24 * 3600
_PENDING_SECONDS = 3
_FAILURE_SECONDS = 3
_EVENT_SECONDS = 10


class Urgency(StrEnum):
    """The queues, in the order in which workers empty them."""

    WAITING = "clickmask-waiting"
    PREFETCH = "clickmask-prefetch"
    BULK = "clickmask-bulk"


class EmbedJob(BaseModel, frozen=True):
    source: ImageSource
    crop: Window | None = None
    fingerprint: str | None = None  # The backend's model, once it has loaded one.

    @property
    def key(self) -> str:
        return f"{self.source.key}:{','.join(map(str, self.crop or ()))}"


class BulkJob(BaseModel):
    sources: list[ImageSource]
    campaign: str | None = None  # Counts the progress.


class PrelabelTask(BaseModel):
    id: int
    images: list[TaskImage]

    @property
    def urls(self) -> list[str]:
        return [image.url for image in self.images]


class PrelabelJob(BaseModel):
    project: str
    config: str
    tasks: list[PrelabelTask]
    delivers: bool  # Through Label Studio's API. Otherwise the results wait in Redis for /predict.
    campaign: str | None = None


class BulkProgress(BaseModel):
    campaign: str
    total: int = 0
    done: int = 0
    failed: int = 0
    no_room: int = 0
    dropped: int = 0  # Pre-labels were switched off, or started again.
    written: int = 0  # The pre-labeled tasks among those done.
    is_limited: bool = False  # Whether the project has more images than the budget takes.


class Jobs:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self.queues = {urgency: Queue(urgency.value, redis, serializer=JSONSerializer) for urgency in Urgency}

    def submit(self, job: EmbedJob, urgency: Urgency, *, at_front: bool = False) -> None:
        """Safe to repeat, which is how a waiter outlives a lost job. Repeats are thinned out."""
        if self._redis.set(redis_key("pending", urgency, job.key), 1, nx=True, ex=_PENDING_SECONDS):
            self._enqueue(urgency, EMBED, job, _JOB_SECONDS, at_front=at_front)

    def submit_bulk(self, sources: Sequence[ImageSource], images_per_job: int, campaign: str | None = None) -> None:
        for batch in batched(sources, images_per_job, strict=False):
            job = BulkJob(sources=list(batch), campaign=campaign)
            self._enqueue(Urgency.BULK, EMBED_MANY, job, _BULK_SECONDS)

    def submit_prelabel(self, job: PrelabelJob) -> None:
        """Those that a labeler will open soon go before other bulk work."""
        self._enqueue(
            Urgency.BULK, PRELABEL, job, _BULK_SECONDS if job.delivers else _JOB_SECONDS, at_front=not job.delivers
        )

    def take_more_urgent(self, than: Urgency) -> tuple[EmbedJob, Urgency] | None:
        """For a worker that is in the middle of something that can wait."""
        for urgency in takewhile(lambda urgency: urgency is not than, Urgency):
            queue = self.queues[urgency]
            if (job_id := self._redis.lpop(queue.key)) and (job := queue.fetch_job(cast(bytes, job_id).decode())):
                job.delete(remove_from_queue=False)
                return EmbedJob.model_validate(job.args[0]), urgency
        return None

    def start_campaign(self, total: int, *, is_limited: bool = False) -> BulkProgress:
        progress = BulkProgress(campaign=secrets.token_hex(8), total=total, is_limited=is_limited)
        self.count(progress.campaign, "total", total)
        self.count(progress.campaign, "is_limited", int(is_limited))
        return progress

    def count(self, campaign: str | None, outcome: str, amount: int = 1) -> None:
        if campaign:
            self._redis.hincrby(key := redis_key("campaign", campaign), outcome, amount)
            self._redis.expire(key, _BULK_SECONDS)

    def progress(self, campaign: str) -> BulkProgress | None:
        counts = cast(dict[bytes, bytes], self._redis.hgetall(redis_key("campaign", campaign)))
        fields = {name.decode(): int(count) for name, count in counts.items()}
        return BulkProgress.model_validate({"campaign": campaign, **fields}) if "total" in fields else None

    def unended(self, work: str) -> set[str]:
        """The workers that have started on `work` and not ended."""
        return {name.decode() for name in cast(set[bytes], self._redis.smembers(redis_key("attempts", work)))}

    @contextmanager
    def attempt(self, work: str, worker: str) -> Iterator[None]:
        with self._redis.pipeline() as together:
            together.sadd(key := redis_key("attempts", work), worker)
            together.expire(key, _JOB_SECONDS)
            together.execute()
        try:
            yield
            self._redis.delete(key)
        finally:
            self._redis.srem(key, worker)

    def finish(self, job: EmbedJob) -> None:
        self._redis.delete(*(redis_key("pending", urgency, job.key) for urgency in Urgency))
        self.notify_waiters(job.source)

    def notify_waiters(self, source: ImageSource) -> None:
        """Wake those who wait for anything of `source`. A stream keeps the event for one who is about to wait."""
        with self._redis.pipeline(transaction=False) as pipeline:
            pipeline.xadd(key := redis_key("events", source.key), {"changed": 1}, maxlen=1, approximate=False)
            pipeline.expire(key, _EVENT_SECONDS)
            pipeline.execute()

    def wait_for_event(self, source: ImageSource, after_id: bytes, timeout_seconds: float) -> bytes:
        """Return the ID of an event for `source` that is later than `after_id`, or `after_id` at the timeout."""
        self._redis.xread({(key := redis_key("events", source.key)): after_id}, block=round(1000 * timeout_seconds))
        latest = cast(list[tuple[bytes, object]], self._redis.xrevrange(key, count=1))
        return latest[0][0] if latest else after_id

    def fail(self, job: EmbedJob, error: ClickmaskError) -> None:
        self._redis.set(redis_key("failure", job.key), f"{error.status} {error}", ex=_FAILURE_SECONDS)
        self.notify_waiters(job.source)

    def failure(self, job: EmbedJob) -> ClickmaskError | None:
        if not (stored := cast(bytes | None, self._redis.get(redis_key("failure", job.key)))):
            return None
        status, _, message = stored.decode().partition(" ")
        return error_for_status(int(status), message)

    def _enqueue(self, urgency: Urgency, function: str, job: BaseModel, ttl: int, *, at_front: bool = False) -> None:
        if (queue := self.queues[urgency]).count >= MAX_QUEUED:
            raise UnavailableError(f"{MAX_QUEUED} jobs are waiting in {queue.name}. Start more workers.")
        queue.enqueue_call(
            function,
            args=[job.model_dump(mode="json"), urgency.value],
            description=function,  # The default would spell out the URL.
            timeout=_JOB_SECONDS if urgency is Urgency.WAITING else _BULK_SECONDS,  # Others pause for urgent ones.
            ttl=ttl,
            result_ttl=0,
            failure_ttl=60,
            at_front=at_front,
        )
