"""What workers and backends make of jobs that cannot be done."""

import threading
import time

import pytest

from clickmask.errors import UnavailableError
from clickmask.images.source import ImageSource
from clickmask.labelstudio.messages import ProjectInfo
from clickmask.models.encoders import ImageEncoder
from clickmask.store.embeddings import EmbeddingStore
from clickmask.store.meters import Meters
from clickmask.store.prelabels import Prelabels
from clickmask.store.queues import BulkJob, EmbedJob, Jobs, PrelabelJob, PrelabelTask
from clickmask.store.runs import Run, Runs
from clickmask.store.status import StatusBoard, WorkerState
from clickmask.training.options import Kind, TrainingOptions
from clickmask_backend.patience import Patience
from clickmask_backend.scenes import Scenes
from clickmask_backend.triggers import Triggers
from clickmask_worker.embed import Embedder
from clickmask_worker.prelabel import Prelabeling
from tests.support.deployment import settings_of
from tests.support.pictures import OTHER_SCENE, SCENE, encoded

SOURCE = ImageSource("1.1", 1, "/data/a.png")


@pytest.fixture
def settings(private_redis, site, tmp_path):
    label_studio = {"LABEL_STUDIO_URL": site.url, "LABEL_STUDIO_API_KEY": "a-secret-token"}
    return settings_of(REDIS_URL=private_redis[1], CLICKMASK_WEIGHTS_DIR=tmp_path, **label_studio)


def test_a_click_is_told_why_the_workers_cannot_load(settings, redis):
    StatusBoard(redis).announce(WorkerState(name="a", model="m", problem="Cannot download m."))
    with pytest.raises(UnavailableError, match="Cannot download m"):
        Scenes(settings, redis, Meters(redis)).wait(
            lambda: None, EmbedJob(source=SOURCE), Patience(threading.Event(), 0)
        )


def test_an_image_that_is_being_clicked_outlasts_newer_ones(settings, redis, monkeypatch):
    scenes, store, clock = Scenes(settings, redis, Meters(redis)), EmbeddingStore(redis, 250), time.monotonic
    store.put("clicked", bytes(100))
    for minute in range(3):
        monkeypatch.setattr(time, "monotonic", lambda minute=minute: clock() + 60 * minute)
        store.put(f"newer {minute}", bytes(100))
        scenes.mark_used("clicked")
    assert (store.has("clicked"), store.has("newer 1")) == (True, False)


def test_start_training_says_that_the_pre_labeler_has_the_project(settings, redis):
    project = ProjectInfo.model_validate({"id": 1, "created_at": "2023-11-14T22:13:20Z"})
    runs = Runs(redis, settings.weights_dir, project.key)
    running = runs.start(Run(project=project.key, options=TrainingOptions(kind=Kind.PRELABELS)))
    with pytest.raises(UnavailableError, match="training its pre-labeler"):
        Triggers(settings, redis).start_if_due(project)
    assert runs.active().id == running.id


@pytest.mark.parametrize("is_current", [False, True], ids=["started again", "switched off"])
def test_pre_labels_that_nobody_wants_count_as_dropped(settings, redis, is_current):
    campaign = Jobs(redis).start_campaign(2).campaign
    Prelabels(redis, settings.weights_dir, "1.1").set_campaign(campaign if is_current else "another")
    tasks = [PrelabelTask(id=number, images=[]) for number in (1, 2)]
    job = PrelabelJob(project="1.1", config="", tasks=tasks, delivers=True, campaign=campaign)
    Prelabeling(settings, None, None, threading.Event()).run(job)
    progress = Jobs(redis).progress(campaign)
    assert (progress.dropped, progress.done, progress.failed) == (2, 0, 0)


@pytest.mark.slow
def test_bulk_work_leaves_out_an_image_on_which_workers_died(settings, redis, site, checkpoint, hardware):
    campaign = (jobs := Jobs(redis)).start_campaign(1).campaign
    embedder = Embedder(settings, ImageEncoder(checkpoint, hardware), WorkerState(name="alive", model="m"))
    with jobs.attempt(f"bulk:{SOURCE.key}", "dead"), jobs.attempt(f"bulk:{SOURCE.key}", "dead too"):
        embedder.run_bulk(BulkJob(sources=[SOURCE], campaign=campaign))
    assert (jobs.progress(campaign).failed, site.requests) == (1, [])
    assert "keep dying" in StatusBoard(redis).failures()[0].cause


@pytest.mark.slow
def test_bulk_work_stops_encoding_once_the_cache_is_full(settings, redis, site, checkpoint, hardware):
    campaign, state = (jobs := Jobs(redis)).start_campaign(2).campaign, WorkerState(name="w", model="m")
    embedder = Embedder(settings.model_copy(update={"redis_cache_mb": 64}), ImageEncoder(checkpoint, hardware), state)
    EmbeddingStore(redis, 2**26).put("in use", bytes(2**26 - 2**20))
    for task, image in enumerate((SCENE, OTHER_SCENE)):
        source = ImageSource("1.1", task, site.serve(f"/data/{task}.png", encoded(image)))
        embedder.run_bulk(BulkJob(sources=[source], campaign=campaign))
    assert (jobs.progress(campaign).no_room, state.embedded) == (2, 1)
