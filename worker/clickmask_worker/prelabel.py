"""The prelabel job: draw tasks' objects, and hand them to Label Studio or keep them until it asks."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from threading import Event

from redis import RedisError

from clickmask.errors import ClickmaskError
from clickmask.geometry import islands_of
from clickmask.images.source import ImageSource
from clickmask.labelstudio.client import LabelStudio
from clickmask.labelstudio.config import Shape, parse_config
from clickmask.labelstudio.predictions import Predictions
from clickmask.labelstudio.results import Canvas, Json, write_mask, write_meta
from clickmask.models.decoder import MaskDecoder
from clickmask.prelabeling.proposals import Prelabeler
from clickmask.settings import Settings, model_name
from clickmask.store.connection import connect, redis_key
from clickmask.store.prelabels import Prelabels, Switch
from clickmask.store.queues import Jobs, PrelabelJob, PrelabelTask
from clickmask.store.status import Failure, StatusBoard
from clickmask.store.versions import version_name
from clickmask.training.options import Kind
from clickmask_worker.embed import Embedder
from clickmask_worker.failures import reporting
from clickmask_worker.prelabelers import load_prelabeler

log = logging.getLogger(__name__)

_MAX_REGIONS = 1000  # For each image. The editor is long past usable there.


@dataclass(frozen=True)
class _Order:
    job: PrelabelJob
    prelabels: Prelabels
    switch: Switch


class Prelabeling:
    def __init__(self, settings: Settings, embedder: Embedder, decoder: MaskDecoder, stopping: Event) -> None:
        self._weights_dir, self._model = settings.weights_dir, model_name(settings.model)
        self._embedder, self._decoder = embedder, decoder
        self._stopping = stopping
        self._redis = connect(settings)
        self._label_studio = LabelStudio(settings)

    def run(self, job: PrelabelJob) -> None:
        prelabels, jobs = Prelabels(self._redis, self._weights_dir, job.project), Jobs(self._redis)
        for index, task in enumerate(job.tasks):
            outcome = "failed"
            with reporting(self._redis, job.project, task.id, "pre-label"):
                if self._stopping.is_set():
                    jobs.submit_prelabel(job.model_copy(update={"tasks": job.tasks[index:]}))
                    return
                if job.campaign and not prelabels.is_current(job.campaign):
                    jobs.count(job.campaign, "dropped", len(job.tasks) - index)
                    return
                switch = prelabels.switch()
                if switch.is_on and self._prelabel(_Order(job, prelabels, switch), task):
                    jobs.count(job.campaign, "written")
                outcome = "done" if switch.is_on else "dropped"
            with suppress(RedisError):
                prelabels.unmark_queued(task.id, delivers=job.delivers)
                jobs.count(job.campaign, outcome)

    def _prelabel(self, order: _Order, task: PrelabelTask) -> bool:
        """Returns whether a prediction was written to Label Studio."""
        prelabels, predictions = order.prelabels, Predictions(self._label_studio, order.switch.title)
        signature = prelabels.signer(self._model, self._embedder.digest, order.job.config)(task.urls)
        if not order.job.delivers:
            if not prelabels.has(task.id, signature):
                prelabels.put(task.id, signature, self._predict(order, task, signature))
            return False

        def write() -> bool:
            with self._redis.lock(redis_key("writing", order.job.project, task.id), 100, blocking_timeout=110):
                return predictions.write(task.id, prediction)

        is_wanted = partial(predictions.is_wanted, may_be_empty=prelabels.was_empty(task.id, signature))
        if not self._embedder.meanwhile(partial(is_wanted, task.id, signature)):
            return False
        prediction = prelabels.take(task.id, signature) or self._predict(order, task, signature)
        if (is_written := self._embedder.meanwhile(write)) and not prediction["result"]:
            prelabels.note_empty(task.id, signature)
        return is_written

    def _predict(self, order: _Order, task: PrelabelTask, signature: str) -> Json:
        config, (name, prelabeler) = parse_config(order.job.config), self._prelabeler(order)
        result, confidences = [], []
        for image in task.images:
            with self._embedder.in_background(ImageSource(order.job.project, task.id, image.url)) as scene:
                proposals = prelabeler.propose(scene)
            canvas = Canvas(image.tag, image.item_index, scene.size)
            meta = write_meta(name, [], scene.size) | {"prelabel": signature}
            default = config.target(image.tag, [])
            regions = proposals.arranged(
                order.switch.style, next(iter(default.labels), None if default.labeling else "")
            )
            for it in sorted(regions, key=lambda it: -it.score)[:_MAX_REGIONS]:
                if not it.label or config.takes(image.tag, it.label):  # It may be another image's, or be gone.
                    target = config.target(image.tag, [it.label] if it.label else [])
                    # Bridges between all objects of a label would run across the whole image.
                    is_split = target.drawing.shape is Shape.POLYGON and order.switch.style.merges(it.label or "")
                    for mask in islands_of(it.mask) if is_split else [it.mask]:
                        result += write_mask(mask, it.score, meta, target, canvas)
            confidences.append(proposals.confidence)
        log.info("Pre-labeled task %d with %s", task.id, name)
        return {"result": result, "score": round(fmean(confidences), 4), "model_version": order.switch.title}

    def _prelabeler(self, order: _Order) -> tuple[str, Prelabeler]:
        """Segmenting everything steps in for a version that cannot be used."""
        versions, pause = order.prelabels.versions, self._embedder.scheduler.run_more_urgent_jobs
        try:
            version = versions.in_service(self._embedder.digest)
            prelabeler = load_prelabeler(versions, version, self._decoder, pause)
        except ClickmaskError as error:
            log.warning("Project %r is pre-labeled without its model: %s", order.job.project, error)
            failure = Failure(project=order.job.project, cause=f"Pre-labels came from the base model. {error}")
            StatusBoard(self._redis).report(failure)
            version, prelabeler = None, load_prelabeler(versions, None, self._decoder, pause)
        return version_name(self._model, version, Kind.PRELABELS), prelabeler
