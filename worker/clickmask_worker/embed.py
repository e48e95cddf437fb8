"""The embed jobs: fetch, decode, encode, cache."""

import logging
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial

from PIL import Image

from clickmask.errors import InputError, UnavailableError
from clickmask.geometry import Size, Window
from clickmask.images.decode import decode_image
from clickmask.images.fetch import ImageFetcher
from clickmask.images.source import ImageRecord, ImageSource, digest_of
from clickmask.memory import MemoryCache
from clickmask.models.encoders import ImageEncoder, Prepared
from clickmask.segmentation.scene import LocalScene
from clickmask.settings import MEGABYTE, Settings
from clickmask.store.connection import connect
from clickmask.store.embeddings import EmbeddingStore
from clickmask.store.meters import Meters
from clickmask.store.queues import BulkJob, EmbedJob, Jobs, Urgency
from clickmask.store.status import StatusBoard, WorkerState
from clickmask_worker.failures import reporting
from clickmask_worker.scheduler import JobSteps, Scheduler

log = logging.getLogger(__name__)

type Loaded = tuple[str, Prepared] | None

_MAX_DEATHS = 2


class Embedder:
    def __init__(self, settings: Settings, encoder: ImageEncoder, state: WorkerState) -> None:
        """Counts its work in `state`."""
        hardware, redis = encoder.hardware, connect(settings)
        self.digest = encoder.digest
        self._encoder = encoder
        self._redis = redis
        self._state = state
        self._fetcher = ImageFetcher(settings)
        self._store = EmbeddingStore(redis, settings.redis_cache_mb * MEGABYTE)
        self._jobs, self._board = Jobs(redis), StatusBoard(redis)
        self._meters = Meters(redis)
        # Crops of an image follow soon after the whole.
        self._decoded = MemoryCache[Image.Image](512 * MEGABYTE, lambda image: 4 * image.width * image.height)
        self.scheduler = Scheduler(self._jobs, self._create_steps)
        self._loading_one = ThreadPoolExecutor(32)
        # A GPU outruns several cores that download and decode.
        self._loading = ThreadPoolExecutor(min(12, os.process_cpu_count() or 1) if hardware.is_cuda else 1)
        self._storing = ThreadPoolExecutor(3)
        if hardware.is_cuda:
            self._encoder.embed(Image.new("RGB", (8, 8)))  # Records the graph before anybody waits.
        else:
            self._encoder.between_blocks(self.scheduler.run_more_urgent_jobs)

    def _create_steps(self, job: EmbedJob) -> JobSteps:
        start = time.monotonic()
        with self._reporting(job), self._attempting(job.source, "embed"):
            if self._jobs.failure(job):
                return  # A repeat that was queued while the first try hung.
            yield (load := self._loading_one.submit(self._load, job))
            if loaded := load.result():
                key, prepared = loaded
                with self._store.claim(key) as is_ours:
                    if is_ours:
                        self._store.put(key, self._encoder.start(prepared)())
                        self._state.embedded += 1
                        self._board.announce(self._state)
                        self._meters.time("embed_seconds", seconds := time.monotonic() - start)
                        log.info("Embedded task %d in %.2f s", job.source.task, seconds, extra=job.source.log_fields)
                if not self._store.has(key):
                    return  # Another worker has it in hand. A waiter need not ask again just yet.
            self._jobs.finish(job)

    def run_bulk(self, bulk: BulkJob) -> None:
        """Downloading and decoding run ahead of the encoder, and storing behind it."""
        jobs = [EmbedJob(source=source) for source in bulk.sources]
        loads = deque(self._loading.submit(self._load_in_bulk, job) for job in jobs)
        stores: list[tuple[EmbedJob, Future[bool]]] = []
        outcomes: Counter[str] = Counter()
        is_full = bulk.campaign and (so_far := self._jobs.progress(bulk.campaign)) and so_far.no_room
        for job in jobs:
            with self._reporting(job), self.scheduler.mark_running(job.key, Urgency.BULK), ExitStack() as claim:
                load = loads.popleft()
                self.scheduler.run_more_urgent_jobs()
                loaded = self.scheduler.wait_for(load)
                if not loaded or not claim.enter_context(self._store.claim(loaded[0])):
                    outcomes["done"] += 1
                elif is_full:
                    outcomes["no_room"] += 1
                else:
                    finish = self._encoder.start(loaded[1])
                    store = self._storing.submit(self._store_bulk, job, loaded[0], finish, claim.pop_all())
                    stores.append((job, store))
        for job, store in stores:
            with self._reporting(job):
                outcomes["done" if store.result() else "no_room"] += 1
                self._state.embedded += 1
        outcomes["failed"] = len(jobs) - outcomes.total()
        self._board.announce(self._state)
        for outcome, count in outcomes.items():
            self._jobs.count(bulk.campaign, outcome, count)

    @contextmanager
    def in_background(self, source: ImageSource) -> Iterator[LocalScene]:
        """An image to work on at length. Its embeddings are shared, and more urgent jobs pause the work."""

        def stored(crop: Window) -> bytes:
            if not (data := self._store.get(key := record.embedding_key(self._encoder.fingerprint, crop))):
                data = self._encoder.start(self._encoder.prepare(image, crop))()
                self._store.put(key, data, is_bulk=not self._store.has(key))
                self._jobs.notify_waiters(source)
                self._state.embedded += 1
            return data

        with self.scheduler.mark_running("background", Urgency.BULK), self._attempting(source, "prelabel"):
            record, image = self.meanwhile(partial(self._fetch, source))
            yield LocalScene(image, self._encoder, stored)

    def _load_in_bulk(self, job: EmbedJob) -> Loaded:
        with self._attempting(job.source, "bulk"):
            return self._load(job)

    def _store_bulk(self, job: EmbedJob, key: str, finish: Callable[[], bytes], claim: ExitStack) -> bool:
        with claim:
            has_room = self._store.put(key, finish(), is_bulk=True)
        self._jobs.notify_waiters(job.source)
        return has_room

    def meanwhile[Result](self, slow_call: Callable[[], Result]) -> Result:
        """A slow server must not hold up the labelers of other images."""
        return self.scheduler.wait_for(self._loading_one.submit(slow_call))

    def _load(self, job: EmbedJob) -> Loaded:
        """The embedding's key and the encoder's input, unless there is nothing to do."""
        fingerprint = self._encoder.fingerprint
        if job.fingerprint not in (None, fingerprint):
            raise UnavailableError(
                "A worker runs other weights than the backend. Give all the same CLICKMASK_MODEL and release."
            )
        record = self._store.record(job.source)
        if record and self._store.has(key := record.embedding_key(fingerprint, job.crop)):
            self._store.mark_used(key)
            return None
        if not (record and (image := self._decoded.get(record.digest))):
            record, image = self._fetch(job.source)
        if job.crop and job.crop & record.size.window != job.crop:
            return None  # The image was replaced by a smaller one, as the waiter will find.
        return record.embedding_key(fingerprint, job.crop), self._encoder.prepare(image, job.crop)

    def _fetch(self, source: ImageSource) -> tuple[ImageRecord, Image.Image]:
        data = self._fetcher.fetch(source)
        digest = digest_of(data)
        image = self._decoded.get(digest) or self._decoded.put(digest, decode_image(data))
        record = ImageRecord(digest, Size(*image.size))
        self._store.remember(source, record)
        self._jobs.notify_waiters(source)
        return record, image

    @contextmanager
    def _attempting(self, source: ImageSource, purpose: str) -> Iterator[None]:
        """A waiting click asks again and again, so an image that kills workers would kill them all."""
        others = self._jobs.unended(work := f"{purpose}:{source.key}")
        if others and len(others - {worker.name for worker in self._board.workers()}) >= _MAX_DEATHS:
            raise InputError(f"Workers keep dying on {source}. Give them more memory, or make it smaller.")
        with self._jobs.attempt(work, self._state.name):
            yield

    def _reporting(self, job: EmbedJob) -> AbstractContextManager[None]:
        """Hands a failure to whoever waits for the job."""
        return reporting(self._redis, job.source.project, job.source.task, "embed", partial(self._jobs.fail, job))
