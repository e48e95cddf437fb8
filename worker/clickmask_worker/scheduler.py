"""Runs whichever embed job is ready, so that a stalled download holds up only its own image."""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from redis import RedisError

from clickmask.store.queues import EmbedJob, Jobs, Urgency

# A job yields the future that it needs, and is resumed when that is done.
type JobSteps = Iterator[Future[Any]]

_STALL_SECONDS = 0.3


@dataclass(eq=False)
class _Activity:
    key: str
    urgency: Urgency

    @property
    def rank(self) -> int:
        return list(Urgency).index(self.urgency)


@dataclass(eq=False)
class _SuspendedJob(_Activity):
    steps: JobSteps
    future: Future[Any]


class Scheduler:
    """Single-threaded. A running activity is preempted by a call, and a job that waits for I/O is suspended."""

    def __init__(self, jobs: Jobs, create_steps: Callable[[EmbedJob], JobSteps]) -> None:
        self._jobs = jobs
        self._create_steps = create_steps
        self._running: list[_Activity] = []
        self._suspended: list[_SuspendedJob] = []

    def start_job(self, job: EmbedJob, urgency: Urgency) -> Future[Any] | None:
        """Return the future that `job` waits for. A duplicate of an activity only raises that activity's urgency."""
        if duplicate := next((it for it in (*self._running, *self._suspended) if it.key == job.key), None):
            duplicate.urgency = min(duplicate.urgency, urgency, key=list(Urgency).index)
            return None
        return self._run_step(job.key, urgency, self._create_steps(job))

    def finish_suspended_jobs(self) -> None:
        while self._suspended:
            self._run_next_ready()

    def wait_for[Result](self, future: Future[Result]) -> Result:
        """Run embed jobs until `future` is done."""
        while not future.done():
            self._run_next_ready(future)
        return future.result()

    def run_more_urgent_jobs(self) -> None:
        """Preempt the running activities, even in the middle of the encoder, which takes seconds on a CPU."""
        while self._running:
            current = min(self._running, key=lambda activity: activity.rank)
            if (ready := self._find_ready_job()) and ready.rank < current.rank:
                self._resume_job(ready)
            elif not (taken := self._jobs.take_more_urgent(current.urgency)):
                return
            elif future := self.start_job(*taken):
                wait([future], _STALL_SECONDS)  # Leaves the cores to its decoding.

    @contextmanager
    def mark_running(self, key: str, urgency: Urgency) -> Iterator[None]:
        self._running.append(activity := _Activity(key, urgency))
        try:
            yield
        finally:
            self._running.remove(activity)

    def _run_next_ready(self, *other_futures: Future[Any]) -> None:
        futures = [*other_futures, *(job.future for job in self._suspended)]
        is_stalled = not wait(futures, _STALL_SECONDS, FIRST_COMPLETED).done
        if ready := self._find_ready_job():
            self._resume_job(ready)
        elif is_stalled:
            with suppress(RedisError):  # The suspended jobs report it.
                if taken := self._jobs.take_more_urgent(Urgency.PREFETCH):
                    self.start_job(*taken)

    def _find_ready_job(self) -> _SuspendedJob | None:
        return min((job for job in self._suspended if job.future.done()), key=lambda job: job.rank, default=None)

    def _resume_job(self, job: _SuspendedJob) -> None:
        self._suspended.remove(job)
        self._run_step(job.key, job.urgency, job.steps)

    def _run_step(self, key: str, urgency: Urgency, steps: JobSteps) -> Future[Any] | None:
        with self.mark_running(key, urgency):
            future = next(steps, None)
        if future:
            self._suspended.append(_SuspendedJob(key, urgency, steps, future))
        return future
