"""Embeddings for clicks: from this process's memory, from Redis, or from a worker that we wait for."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from redis import Redis, RedisError

from clickmask.errors import InputError, UnavailableError
from clickmask.geometry import Size, Window
from clickmask.images.source import ImageRecord, ImageSource
from clickmask.memory import MemoryCache
from clickmask.models.embedding import Embedding
from clickmask.models.runtime import on_torch_thread
from clickmask.settings import MEGABYTE, Settings
from clickmask.single_flight import SingleFlight
from clickmask.store.connection import explain
from clickmask.store.embeddings import EmbeddingStore
from clickmask.store.meters import Meters
from clickmask.store.queues import EmbedJob, Jobs, Urgency
from clickmask.store.status import NO_WORKER, StatusBoard
from clickmask_backend.model import Model
from clickmask_backend.patience import Patience

_RESTART_SECONDS = 15  # Long enough for a worker or Redis to start.
_RECHECK_SECONDS = 0.5  # A lost job, a dead worker and the same image under another URL send no event.
_REDIS_RETRY_SECONDS = 0.1
_MARK_SECONDS = 10  # Fine enough to order evictions.
_TOO_SLOW = "No worker embedded the image in time. They are loading, or more are needed."


class Scenes:
    def __init__(self, settings: Settings, redis: Redis, meters: Meters) -> None:
        self.meters = meters
        self.store = EmbeddingStore(redis, settings.redis_cache_mb * MEGABYTE)
        self.redis, self.jobs, self.board = redis, Jobs(redis), StatusBoard(redis)
        self.memory = MemoryCache[Embedding](settings.memory_cache_mb * MEGABYTE, lambda it: it.nbytes)
        self._records = MemoryCache[ImageRecord](2**14, lambda _: 1)
        self.embedding_waits, self._record_waits = SingleFlight[Embedding](), SingleFlight[ImageRecord]()
        self._marked_at = MemoryCache[float](2**14, lambda _: 1)

    def mark_used(self, key: str) -> None:
        """Most clicks follow another, and are spared the call."""
        if (marked_at := self._marked_at.get(key)) is None or time.monotonic() - marked_at > _MARK_SECONDS:
            with suppress(RedisError):
                self.store.mark_used(key)
                self._marked_at.put(key, time.monotonic())

    def preload(self, record: ImageRecord, model: Model) -> Embedding | None:
        """Brings an image's embedding into memory, if there is one yet."""
        if embedding := self.memory.get(key := record.embedding_key(model.fingerprint, None)):
            return embedding
        return self.unpack(key, data, model) if (data := self.store.get(key)) else None

    def unpack(self, key: str, data: bytes, model: Model) -> Embedding:
        return self.memory.put(key, on_torch_thread(lambda: Embedding.from_bytes(data, model.hardware)))

    def open(self, source: ImageSource, shown: Size | None, model: Model, patience: Patience) -> CachedScene:
        """`shown` is the size that the labeler's browser reports."""
        try:
            record = self.store.record(source)
        except RedisError:  # Clicks on what this process has in memory go on.
            record = self._records.get(source.key)
        if not record or shown not in (None, record.size):
            if record:
                self.store.forget(source)
            job = EmbedJob(source=source, fingerprint=model.fingerprint)
            look = partial(self.store.record, source)
            record = self._record_waits.call(source.key, partial(self.wait, look, job, patience))
        if shown not in (None, record.size):
            raise InputError(
                f"The editor shows {source} at {shown}, but the file is {record.size}. If it was replaced, "
                "reload the page. If it is a WebP with an EXIF rotation, save it upright."
            )
        return CachedScene(self, source, self._records.put(source.key, record), model, patience)

    def wait[Found](self, look: Callable[[], Found | None], job: EmbedJob, patience: Patience) -> Found:
        """Keeps `job` queued until `look` finds what it makes. A worker's event wakes it."""
        worker_seen, event_id = time.monotonic(), b"0"
        while True:
            try:
                if found := look():
                    return found
                if failure := self.jobs.failure(job):
                    raise failure
                self.jobs.submit(job, Urgency.WAITING)
                if workers := self.board.workers():
                    worker_seen = time.monotonic()
                problems = (worker.problem for worker in workers if worker.problem)
                problem = UnavailableError(next(problems, _TOO_SLOW if workers else NO_WORKER))
                event_id, retry_seconds = self.jobs.wait_for_event(job.source, event_id, _RECHECK_SECONDS), 0.0
            except RedisError as error:
                problem, retry_seconds = explain(error), _REDIS_RETRY_SECONDS
            if time.monotonic() - worker_seen > _RESTART_SECONDS or not patience.pause(retry_seconds):
                raise problem


class CachedScene:
    """One request's view of an image."""

    def __init__(
        self, scenes: Scenes, source: ImageSource, record: ImageRecord, model: Model, patience: Patience
    ) -> None:
        self.key = record.digest
        self.size = record.size
        self._scenes = scenes
        self._source = source
        self._record = record
        self._model = model
        self._patience = patience

    def embedding(self, crop: Window) -> Embedding:
        key, scenes = self._key(crop), self._scenes
        scenes.mark_used(key)
        found_in = "memory"
        if not (embedding := scenes.memory.get(key)):
            found_in = "worker"
            with suppress(RedisError):
                found_in = "redis" if scenes.store.has(key) else "worker"
            embedding = scenes.embedding_waits.call((self._source.key, key), partial(self._load_embedding, crop))
        scenes.meters.count("embedding_lookups", found_in)
        return embedding

    def expect(self, crop: Window) -> None:
        with suppress(RedisError, UnavailableError):
            if not self._scenes.store.has(self._key(crop)):
                self._scenes.jobs.submit(self._job(crop), Urgency.PREFETCH, at_front=True)

    def _load_embedding(self, crop: Window) -> Embedding:
        data = self._scenes.wait(partial(self._stored, key := self._key(crop)), self._job(crop), self._patience)
        return self._scenes.unpack(key, data, self._model)

    def _stored(self, key: str) -> bytes | None:
        data = self._scenes.store.get(key)
        if not data and self._scenes.store.record(self._source) not in (None, self._record):
            raise InputError(f"{self._source} was replaced while it was open. Reload the page.")
        return data

    def _key(self, crop: Window) -> str:
        return self._record.embedding_key(self._model.fingerprint, crop)

    def _job(self, crop: Window) -> EmbedJob:
        part = None if crop == self.size.window else crop
        return EmbedJob(source=self._source, crop=part, fingerprint=self._model.fingerprint)
