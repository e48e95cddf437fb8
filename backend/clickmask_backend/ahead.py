"""Has images embedded before anybody clicks on them."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import Any, cast

from redis import RedisError

from clickmask.errors import ClickmaskError, UnavailableError
from clickmask.images.fetch import ImageFetcher
from clickmask.images.source import ImageRecord, ImageSource, digest_of
from clickmask.labelstudio.client import LabelStudio
from clickmask.labelstudio.config import parse_config
from clickmask.labelstudio.messages import ProjectInfo, Task, project_number
from clickmask.settings import Settings
from clickmask.store.connection import explaining_redis_errors, redis_key
from clickmask.store.queues import BulkProgress, EmbedJob, Urgency
from clickmask_backend.model import ModelLoader
from clickmask_backend.prelabels import PrelabelDesk
from clickmask_backend.scenes import Scenes
from clickmask_backend.served import ServedModels

log = logging.getLogger(__name__)

_NEXT_TASKS = 3
_FIRST_TASKS = 8
_VISIT_SECONDS = 300
_IMPORT_SECONDS = 60  # In case the backend that should list the import dies.
_MAX_IMAGES_AT_ONCE = 16
_BULK_SHARE = 0.8  # Of the budget. The rest is for crops.


class Ahead:
    def __init__(
        self,
        settings: Settings,
        scenes: Scenes,
        loader: ModelLoader,
        served: ServedModels,
        label_studio: LabelStudio,
        prelabels: PrelabelDesk,
    ) -> None:
        self._scenes, self._store, self._jobs, self._redis = scenes, scenes.store, scenes.jobs, scenes.redis
        self._loader, self._served = loader, served
        self._label_studio = label_studio
        self._prelabels = prelabels
        self._fetcher = ImageFetcher(settings)
        # Apart, so that a slow task list never holds up a check that a click is waiting for.
        self._checking, self._listing = ThreadPoolExecutor(8), ThreadPoolExecutor(2)

    def open_tasks(self, project: str, tasks: Sequence[Task], xml: str) -> None:
        """One task was opened by a labeler. Several were selected in the Data Manager."""
        all_sources = list(_sources(project, map(vars, tasks), xml))
        sources = all_sources[:_MAX_IMAGES_AT_ONCE]
        if len(tasks) != 1:
            self._jobs.submit_bulk(sources, self._images_per_job())
            return
        for source in all_sources[_MAX_IMAGES_AT_ONCE:]:
            self._store.forget(source)  # Its first click then checks whether it was replaced.
        for source in reversed(sources):
            if record := self._store.forget(source):
                self._checking.submit(_logging_errors, self._check_unchanged, source, record)
            else:
                self._jobs.submit(EmbedJob(source=source), Urgency.PREFETCH, at_front=True)
        if sources and (number := project_number(project)):
            self._listing.submit(_logging_errors, self._queue_next, number, project, tasks[0].id, xml)

    def notice_click(self, project: str, task: Task, xml: str) -> None:
        """Label Studio does not say that a task was opened once it has a prediction, so its first click must."""
        with suppress(RedisError, UnavailableError):
            key = redis_key("clicked", project, task.id)
            if task.predictions and not self._redis.set(key, 1, ex=_VISIT_SECONDS, get=True):
                self.open_tasks(project, [task], xml)

    def go_on_after(self, number: int, task: int) -> None:
        """For a labeler who accepts pre-labels without a click."""
        self._listing.submit(_logging_errors, self._queue_after, number, task)

    def start_project(self, number: int, first_task_id: int) -> None:
        """After an import. Labelers can read the event's token, so it only says where to start listing tasks."""
        with self._redis.pipeline() as pipeline:
            pipeline.zadd(key := redis_key("import-start", number), {"task": first_task_id}, lt=True)
            pipeline.expire(key, _IMPORT_SECONDS)
            is_first_event, _ = pipeline.execute()
        if is_first_event:
            self._listing.submit(_logging_errors, self._queue_first, number)

    def fill(self, project: ProjectInfo, embedding_bytes: int) -> BulkProgress:
        """Queues the tasks that still need labeling, as far as the budget goes."""
        capacity = int(_BULK_SHARE * self._store.room() / embedding_bytes)
        found = list(
            islice(_sources(project.key, self._label_studio.open_tasks(project.id), project.label_config), capacity + 1)
        )
        progress = self._jobs.start_campaign(len(found[:capacity]), is_limited=len(found) > capacity)
        self._jobs.submit_bulk(found[:capacity], self._images_per_job(), progress.campaign)
        return progress

    def _check_unchanged(self, source: ImageSource, record: ImageRecord) -> None:
        """Takes a download and a hash, so it is not worth queueing for a worker."""
        with suppress(ClickmaskError):  # The worker will report it.
            if digest_of(self._fetcher.fetch(source)) == record.digest:
                self._store.remember(source, record)
                if (model := self._loader.model) and (embedding := self._scenes.preload(record, model)):
                    self._served.segmenter(source.project, model)[1].predictor.prepare(embedding)
        self._jobs.submit(EmbedJob(source=source), Urgency.PREFETCH, at_front=True)

    def _queue_next(self, number: int, project: str, after: int, xml: str) -> None:
        tasks = []
        if self._prelabels.is_on(project) and self._label_studio.project_info(number).samples_by_uncertainty:
            tasks = self._label_studio.least_sure_tasks(number, 1 + _NEXT_TASKS)  # The open one is among them.
        tasks = tasks or list(islice(self._label_studio.open_tasks(number, after, _NEXT_TASKS), _NEXT_TASKS))
        for source in islice(_sources(project, tasks, xml), _MAX_IMAGES_AT_ONCE):
            self._jobs.submit(EmbedJob(source=source), Urgency.PREFETCH)
        self._prelabels.prepare(project, tasks, xml)

    def _queue_after(self, number: int, after: int) -> None:
        project = self._label_studio.project_info(number)
        self._queue_next(number, project.key, after, project.label_config or "")

    def _queue_first(self, number: int) -> None:
        time.sleep(1)  # The import is still in its transaction, and further files may follow.
        popped = cast(list[tuple[bytes, float]], self._redis.zpopmin(redis_key("import-start", number)))
        project = self._label_studio.project_info(number)
        tasks = list(islice(self._label_studio.open_tasks(number, 0, _FIRST_TASKS), _FIRST_TASKS))
        sources = _sources(project.key, tasks, project.label_config)
        self._jobs.submit_bulk(list(islice(sources, _MAX_IMAGES_AT_ONCE)), self._images_per_job())
        imported = self._label_studio.open_tasks(number, after=max(0, int(popped[0][1]) - 1) if popped else 0)
        self._prelabels.prepare(project.key, imported, project.label_config or "", delivers=True)

    def _images_per_job(self) -> int:
        """Enough to keep a GPU's pipeline full, or few enough for CPU workers to share."""
        return 64 if any("cuda" in (worker.device or "") for worker in self._scenes.board.workers()) else 4


def _sources(project: str, tasks: Iterable[dict[str, Any]], xml: str | None) -> Iterator[ImageSource]:
    config = parse_config(xml or "")
    return (ImageSource(project, task["id"], it.url) for task in tasks for it in config.images_of(task["data"]))


def _logging_errors(work: Callable[..., None], *arguments: object) -> None:
    try:
        with explaining_redis_errors():
            work(*arguments)
    except ClickmaskError as error:
        log.warning("Cannot embed ahead: %s", error)
    except Exception:
        log.exception("Embedding ahead failed")
