"""Hands out the pre-labels that are ready, and has the others made."""

import math
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

from redis import Redis

from clickmask.errors import InputError, UnavailableError
from clickmask.labelstudio.client import LabelStudio
from clickmask.labelstudio.config import LabelingConfig, parse_config
from clickmask.labelstudio.messages import ProjectInfo, Task
from clickmask.labelstudio.predictions import show_predictions
from clickmask.labelstudio.results import Json
from clickmask.prelabeling.options import Style
from clickmask.settings import Settings
from clickmask.store.prelabels import Prelabels, Switch
from clickmask.store.queues import MAX_QUEUED, BulkProgress, Jobs, PrelabelJob, PrelabelTask
from clickmask_backend.model import ModelLoader

_MIN_TASKS_PER_JOB = 2


class PrelabelDesk:
    def __init__(self, settings: Settings, redis: Redis, label_studio: LabelStudio, loader: ModelLoader) -> None:
        self._weights_dir, self._loader = settings.weights_dir, loader
        self._redis, self._jobs = redis, Jobs(redis)
        self._label_studio = label_studio

    def of(self, project: str) -> Prelabels:
        return Prelabels(self._redis, self._weights_dir, project)

    def answer(self, project: str, tasks: Sequence[Task], xml: str) -> list[Json | list[Json]]:
        """One result for each task. An empty list is the only one that Label Studio neither stores nor logs."""
        prelabels, ready = self.of(project), {}
        if (switch := prelabels.switch()).is_on:
            lacking = [task for task in tasks if not task.has_prediction(switch.title) and not task.is_annotated]
            wanted = _with_images(map(vars, lacking), parse_config(xml))
            sign = prelabels.signer(self._loader.name, self._loader.digest, xml)
            ready = {task.id: prelabels.take(task.id, sign(task.urls)) for task in wanted}
            # Nobody asks again for a selection from the Data Manager.
            self._queue(project, xml, [task for task in wanted if not ready[task.id]], delivers=len(tasks) > 1)
        return [ready.get(task.id) or [] for task in tasks]

    def is_on(self, project: str) -> bool:
        return self.of(project).switch().is_on

    def prepare(self, project: str, tasks: Iterable[dict[str, Any]], xml: str, *, delivers: bool = False) -> None:
        """For those of `tasks` that have no prediction."""
        if self.is_on(project):
            lacking = (task for task in tasks if not task.get("total_predictions"))
            self._queue(project, xml, _with_images(lacking, parse_config(xml)), delivers=delivers)

    def start(self, project: ProjectInfo, style: Style | None) -> BulkProgress:
        """Switches pre-labels on, and has them written for all open tasks. Without a `style`, the last one stays."""
        prelabels, xml = self.of(project.key), project.label_config or ""
        style = style or prelabels.switch().style
        check_style(style, config := parse_config(xml))
        prelabels.set_switch(Switch(is_on=True, style=style, title=show_predictions(self._label_studio, project.id)))
        tasks = _with_images(self._label_studio.open_tasks(project.id), config)
        progress = self._jobs.start_campaign(len(tasks))
        prelabels.set_campaign(progress.campaign)
        prelabels.mark_queued([task.id for task in tasks], delivers=True)
        self._submit(
            PrelabelJob(project=project.key, config=xml, tasks=tasks, delivers=True, campaign=progress.campaign)
        )
        return progress

    def stop(self, project: ProjectInfo) -> None:
        prelabels = self.of(project.key)
        prelabels.set_switch(prelabels.switch().model_copy(update={"is_on": False}))

    def _queue(self, project: str, xml: str, tasks: Sequence[PrelabelTask], *, delivers: bool) -> None:
        new = list(compress(tasks, self.of(project).mark_queued([task.id for task in tasks], delivers=delivers)))
        self._submit(PrelabelJob(project=project, config=xml, tasks=new, delivers=delivers))

    def _submit(self, job: PrelabelJob) -> None:
        """In parts that workers can share, and that leave most of the queue to others."""
        count = (
            max(_MIN_TASKS_PER_JOB, math.ceil(10 * len(job.tasks) / MAX_QUEUED))
            if job.delivers
            else len(job.tasks) or 1
        )
        for start in range(0, len(job.tasks), count):
            try:
                self._jobs.submit_prelabel(job.model_copy(update={"tasks": job.tasks[start : start + count]}))
            except UnavailableError:  # The queue is full. The next request for these tasks must queue them again.
                self.of(job.project).unmark_queued(*(task.id for task in job.tasks[start:]), delivers=job.delivers)
                raise


def _with_images(tasks: Iterable[dict[str, Any]], config: LabelingConfig) -> list[PrelabelTask]:
    return [PrelabelTask(id=task["id"], images=images) for task in tasks if (images := config.images_of(task["data"]))]


def check_style(style: Style, config: LabelingConfig) -> None:
    if not config.drawable_images():
        raise InputError("The labeling config has no Image with a control for masks. Add BrushLabels.")
    labels = {label for control in config.controls.values() for label in control.labels}
    if unknown := sorted(set(style.stuff) - labels):
        raise InputError(f"The project has no label {unknown[0]!r}. It has {', '.join(map(repr, sorted(labels)))}.")
