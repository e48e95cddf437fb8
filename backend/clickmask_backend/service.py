"""What the routes do, free of HTTP."""

import logging
import threading
import time
from contextlib import ExitStack, suppress

import torch
from redis import RedisError

from clickmask.errors import ClickmaskError, InputError, UnavailableError
from clickmask.labelstudio.client import LabelStudio
from clickmask.labelstudio.config import parse_config
from clickmask.labelstudio.messages import Context, PredictRequest, ProjectInfo, Task, TaskNumber, WebhookRequest
from clickmask.labelstudio.regions import read_regions
from clickmask.labelstudio.results import Json
from clickmask.settings import Settings
from clickmask.store.connection import ImpatientRedis, connect, explaining_redis_errors
from clickmask.store.effort import add_annotation
from clickmask.store.meters import Meters
from clickmask.store.status import Failure, Status, StatusBoard
from clickmask.store.versions import project_folder
from clickmask_backend.ahead import Ahead
from clickmask_backend.interactive.handler import InteractiveHandler
from clickmask_backend.model import ModelLoader
from clickmask_backend.patience import Patience
from clickmask_backend.prelabels import PrelabelDesk
from clickmask_backend.scenes import Scenes
from clickmask_backend.served import ServedModels
from clickmask_backend.submissions import DEFECT_DESCRIPTIONS, find_defects, remove_prompt_labels
from clickmask_backend.triggers import Triggers

log = logging.getLogger(__name__)


class Service:
    def __init__(self, settings: Settings) -> None:
        self.redis = redis = connect(settings, timeout_seconds=2, kind=ImpatientRedis)
        self.meters = Meters(redis)
        self.settings = settings
        self.label_studio = LabelStudio(settings)
        self.loader = ModelLoader(settings)
        self.served = ServedModels(settings, self.loader, self.report)
        self.stopping = threading.Event()
        self._scenes = Scenes(settings, redis, self.meters)
        self.prelabels = PrelabelDesk(settings, redis, self.label_studio, self.loader)
        self.ahead = Ahead(settings, self._scenes, self.loader, self.served, self.label_studio, self.prelabels)
        self._interactive = InteractiveHandler(self.loader, self.served, self._scenes, self.label_studio, redis)
        self._triggers = Triggers(settings, redis)
        self._board = StatusBoard(redis)

    def model_version(self, project: str) -> str:
        """The label stream shows a stored prediction only if it has the version that /setup names."""
        with suppress(ClickmaskError):
            if (switch := self.prelabels.of(project).switch()).is_on:
                return switch.title
        return self.served.name(project)

    def predict(self, request: PredictRequest) -> list[Json | list[Json]]:
        """One result for each task."""
        task = request.tasks[0].id if request.tasks else None
        try:
            with explaining_redis_errors():
                project, tasks, xml = request.project, request.tasks, request.label_config or ""
                if request.context is None:
                    self.ahead.open_tasks(project, tasks, xml)
                    return self.prelabels.answer(project, tasks, xml)
                if len(tasks) != 1:
                    raise InputError("A request with a context takes exactly one task.")
                return [self._answer_prompts(project, tasks[0], request.context, xml)]
        except ClickmaskError as error:
            self.report(request.project, str(error), task)
            raise
        except Exception as error:
            log.exception("A request failed", extra={"project": request.project, "task": task})
            is_memory = isinstance(error, MemoryError | torch.OutOfMemoryError)
            failure = ClickmaskError(f"The backend {'ran out of memory' if is_memory else 'failed'}. See its log.")
            self.report(request.project, str(failure), task)
            raise failure from error

    def handle_webhook(self, request: WebhookRequest) -> None:
        if not (project := request.project):
            return
        try:
            with explaining_redis_errors():
                if request.action == "START_TRAINING":
                    self._triggers.start_if_due(project)
                elif request.action == "TASKS_CREATED":
                    self.ahead.start_project(project.id, min((task.id for task in request.tasks), default=0))
                elif request.action.startswith("ANNOTATION"):
                    self._note_annotation(project, request)
        except ClickmaskError as error:
            log.warning("The webhook %r had no effect: %s", request.action[:40], error, extra={"project": project.key})
            self.report(project.key, f"A webhook had no effect. {error}")

    def status(self) -> Status:
        status = Status(model=self.loader.name, model_problem=self.loader.problem, fingerprint=self.loader.fingerprint)
        try:
            with explaining_redis_errors():
                status.workers, status.failures = self._board.workers(), self._board.failures()
                status.trainers = self._board.workers(trains=True)
                status.queued = {name: queue.count for name, queue in self._scenes.jobs.queues.items()}
                status.cache_bytes, status.failure_count = self._scenes.store.bytes_used(), self._board.failure_count()
        except UnavailableError as error:
            status.redis_problem = str(error)
        return status

    def _note_annotation(self, project: ProjectInfo, event: WebhookRequest) -> None:
        config = parse_config(project.label_config or "")
        with ExitStack() as steps:  # They need Redis, the disk or Label Studio, so each runs although another fails.
            for annotation in event.annotations:
                regions, is_new = read_regions(annotation.result), event.action.endswith("_CREATED")
                steps.callback(remove_prompt_labels, self.label_studio, annotation, config)
                for defect in find_defects(regions, config):
                    if is_new:
                        self.meters.count("annotation_defects", defect)
                    self.report(project.key, f"An annotation {DEFECT_DESCRIPTIONS[defect]}", annotation.task)
                if is_new:
                    directory = project_folder(self.settings.weights_dir, project.key)
                    steps.callback(add_annotation, directory, (project.title or "")[:200], regions)
            self._triggers.note_annotation_event(project)
            if isinstance(event.task, TaskNumber) and self.prelabels.is_on(project.key):
                self.ahead.go_on_after(project.id, event.task.id)

    def _answer_prompts(self, project: str, task: Task, context: Context, xml: str) -> Json:
        start, outcome = time.perf_counter(), "failed"
        try:
            self.ahead.notice_click(project, task, xml)
            deadline = Patience(self.stopping)
            prediction, cause = self._interactive.handle_request(project, task, context, parse_config(xml), deadline)
            if cause:
                self.report(project, cause, task.id)
            outcome = "empty" if cause else "answered"
            self.meters.time("click_seconds", time.perf_counter() - start)
            return prediction
        finally:
            self.meters.count("clicks", outcome)

    def report(self, project: str, cause: str, task: int | None = None) -> None:
        """Label Studio shows the labeler nothing, so keep the cause for the status page and `doctor`."""
        with suppress(RedisError):
            self._board.report(Failure(project=project, task=task, cause=cause))
