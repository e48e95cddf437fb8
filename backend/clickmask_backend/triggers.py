"""When Label Studio's START_TRAINING starts a run.

It comes from the Start Training button and, where the project asks for that, before every submit, update
and skip. The two look the same, but only the second is followed by an event or changes the counts.
"""

import logging
import time
from collections.abc import Sequence
from itertools import takewhile

from redis import Redis

from clickmask.errors import UnavailableError
from clickmask.labelstudio.messages import ProjectInfo
from clickmask.settings import Settings
from clickmask.store.connection import redis_key
from clickmask.store.runs import Run, Runs
from clickmask.training.holdout import MIN_IMAGES
from clickmask.training.options import Kind

log = logging.getLogger(__name__)

_EVENT_WITHIN_SECONDS = 2
_MIN_NEW_TASKS = 10
_MIN_GROWTH = 0.25
_MAX_RUNS_READ = 32


class Triggers:
    def __init__(self, settings: Settings, redis: Redis) -> None:
        self._weights_dir = settings.weights_dir
        self._redis = redis

    def note_annotation_event(self, project: ProjectInfo) -> None:
        if project.trains_on_submit:
            self._redis.set(redis_key("annotation-event", project.key), 1, ex=_EVENT_WITHIN_SECONDS + 1)
            self._counts_changed(project)  # Deletions and ground truth change them without a START_TRAINING.

    def start_if_due(self, project: ProjectInfo) -> None:
        """May take a few seconds, so answer Label Studio first."""
        runs, annotated = (
            Runs(self._redis, self._weights_dir, project.key),
            project.num_tasks_with_annotations or 0,
        )
        active = runs.active()  # The request joins this run, even if that is cancelled while `_is_button` waits.
        if project.trains_on_submit and not self._is_button(project):
            due = compute_due_task_count(runs.finished(_MAX_RUNS_READ, Kind.CLICKS))
            if annotated < due:
                log.info("Project %d trains by itself at %d annotated tasks, and has %d", project.id, due, annotated)
                return
        run = active or runs.start(Run(project=project.key, annotated_tasks=annotated))
        if run.options.kind is not Kind.CLICKS:
            raise UnavailableError("The project is training its pre-labeler. Start training again when that is done.")

    def _is_button(self, project: ProjectInfo) -> bool:
        if self._counts_changed(project):
            return False
        time.sleep(_EVENT_WITHIN_SECONDS)
        return not self._redis.exists(redis_key("annotation-event", project.key))

    def _counts_changed(self, project: ProjectInfo) -> bool:
        counts = f"{project.total_annotations_number} {project.skipped_annotations_number}".encode()
        return self._redis.getset(redis_key("annotation-counts", project.key), counts) not in (None, counts)


def compute_due_task_count(finished_runs: Sequence[Run]) -> int:
    """The number of annotated tasks at which the next automatic run starts. `finished_runs` are newest first.

    A due run that failed or was cancelled is retried after 1, 2, 4, ... more tasks, up to the regular interval.
    """
    due = next_run_at(next((run.annotated_tasks for run in finished_runs if not run.is_aborted), 0))
    aborted_runs = takewhile(lambda run: run.is_aborted, finished_runs)
    if not (attempts := [run.annotated_tasks for run in aborted_runs if run.annotated_tasks >= due]):
        return due
    return min(attempts[0] + int(2 ** (len(attempts) - 1)), next_run_at(attempts[0]))


def next_run_at(annotated_at_last_run: int) -> int:
    if annotated_at_last_run < MIN_IMAGES:
        return MIN_IMAGES
    return annotated_at_last_run + max(_MIN_NEW_TASKS, round(_MIN_GROWTH * annotated_at_last_run))
