"""Worker processes: each takes jobs from its queues until it is stopped."""

import logging
import os
import signal
import socket
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from types import FrameType

from redis import OutOfMemoryError, RedisError
from rq import Queue, SimpleWorker
from rq.executions import Execution
from rq.job import Job
from rq.serializers import JSONSerializer

from clickmask.settings import MEGABYTE, Settings, model_name
from clickmask.store.connection import connect, explain, explaining_redis_errors
from clickmask.store.embeddings import EmbeddingStore
from clickmask.store.queues import EMBED, EMBED_MANY, PRELABEL, BulkJob, EmbedJob, PrelabelJob, Urgency
from clickmask.store.runs import TRAIN, TRAINING_QUEUE, Run
from clickmask.store.status import HEARTBEAT_SECONDS, StatusBoard, WorkerState
from clickmask_worker.jobs import job_class_for
from clickmask_worker.supervise import Supervisor

log = logging.getLogger(__name__)

_RQ_TTL_SECONDS = 30  # An idle worker notices a connection that died in silence within this time.


def run_worker(settings: Settings, worker_index: int = 0) -> None:
    """Loads the encoder once, and embeds and pre-labels. Workers take turns at the GPUs by `worker_index`."""
    sys.setswitchinterval(0.0005)  # The thread that feeds a GPU must not wait 5 ms for each turn.
    os.nice(10)  # On a shared machine, clicks go first.
    with _announced(settings, trains=False) as state:
        # The heartbeat starts before torch is imported.
        from clickmask.models.checkpoint import wait_for_checkpoint
        from clickmask.models.decoder import MaskDecoder
        from clickmask.models.device import find_hardware
        from clickmask.models.encoders import ImageEncoder
        from clickmask.models.runtime import tune_process
        from clickmask_worker.embed import Embedder
        from clickmask_worker.prelabel import Prelabeling

        tune_process()
        hardware = find_hardware(settings.device, worker_index)
        checkpoint = wait_for_checkpoint(settings.model, settings.weights_dir, partial(setattr, state, "problem"))
        embedder = Embedder(settings, ImageEncoder(checkpoint, hardware), state)
        stopping = threading.Event()
        prelabeling = Prelabeling(settings, embedder, MaskDecoder.load(checkpoint, hardware), stopping)
        state.fingerprint = checkpoint.fingerprint
        del checkpoint
        state.device, state.problem = str(hardware), None
        log.info("Worker ready: %s on %s", state.model, state.device)
        functions: dict[str, Callable[..., object]] = {
            EMBED: lambda job, urgency: embedder.scheduler.start_job(EmbedJob.model_validate(job), Urgency(urgency)),
            EMBED_MANY: lambda job, _: embedder.run_bulk(BulkJob.model_validate(job)),
            PRELABEL: lambda job, _: prelabeling.run(PrelabelJob.model_validate(job)),
        }
        queues = [urgency.value for urgency in Urgency]
        _work(settings, state, queues, functions, stopping, embedder.scheduler.finish_suspended_jobs)


def run_training_worker(settings: Settings) -> None:
    """Holds no model between runs."""
    stopping = threading.Event()
    with _announced(settings, trains=True) as state, closing(Supervisor(settings, stopping.is_set)) as supervisor:
        functions = {TRAIN: lambda run: supervisor.run(Run.model_validate(run))}
        _work(settings, state, [TRAINING_QUEUE], functions, stopping)


def _work(
    settings: Settings,
    state: WorkerState,
    queues: Sequence[str],
    functions: Mapping[str, Callable[..., object]],
    stopping: threading.Event,
    after_job: Callable[[], None] = lambda: None,
) -> None:
    """Until a signal sets `stopping`. rq gives up on most errors from Redis, so it is started again."""

    # SimpleWorker does not fork, which would reload the model and break CUDA.
    class Worker(SimpleWorker):
        def perform_job(self, job: Job, queue: Queue, execution: Execution) -> bool:
            """rq defers a stop request only while this method runs, so `after_job` is called here."""
            state.is_busy = True
            try:
                has_succeeded = super().perform_job(job, queue, execution)
                after_job()
            finally:
                state.is_busy = False
            return has_succeeded

        def request_stop(self, signum: int, frame: FrameType | None) -> None:
            stopping.set()
            with suppress(RedisError):
                super().request_stop(signum, frame)  # type: ignore[no-untyped-call]

        def subscribe(self) -> None:
            """We send no rq commands, and stopping the thread that listens for them can take a minute."""

    while not stopping.is_set():
        try:
            worker = Worker(
                queues,
                connection=connect(settings, timeout_seconds=None),
                serializer=JSONSerializer,
                job_class=job_class_for(functions),
                log_job_description=False,
                worker_ttl=_RQ_TTL_SECONDS,
            )
            worker.max_connection_wait_time = 2
            worker.work(logging_level="WARNING")
        except RedisError as error:
            log.warning("%s", explain(error))
        for ending in (signal.SIGINT, signal.SIGTERM):
            signal.signal(ending, lambda *_: stopping.set())
        stopping.wait(1)


@contextmanager
def _announced(settings: Settings, *, trains: bool) -> Iterator[WorkerState]:
    """Keeps telling backends about this worker, whatever it is busy with."""
    name = f"{socket.gethostname()}-{uuid.uuid4().hex[:8]}"
    state = WorkerState(name=name, model=model_name(settings.model), trains=trains)
    board, stopped = StatusBoard(redis := connect(settings)), threading.Event()

    def announce() -> None:
        try:
            board.announce(state)
        except OutOfMemoryError:
            log.warning("Redis is full, so embeddings are dropped. Raise its maxmemory.")
            EmbeddingStore(redis, settings.redis_cache_mb * MEGABYTE).shed()

    def beat() -> None:
        while not stopped.wait(HEARTBEAT_SECONDS):
            with suppress(RedisError):
                announce()

    with explaining_redis_errors():
        announce()
        threading.Thread(target=beat, daemon=True).start()
        try:
            yield state
        finally:
            stopped.set()
            with suppress(RedisError):
                board.withdraw(state)
