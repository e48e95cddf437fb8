"""Nobody's work grows with somebody else's. These tests count calls."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
from rq import Queue

from clickmask.errors import UnavailableError, UpstreamError
from clickmask.geometry import Size
from clickmask.images.source import ImageRecord, ImageSource
from clickmask.labelstudio.messages import Task, WebhookRequest
from clickmask.store.prelabels import Switch
from clickmask.store.queues import MAX_QUEUED, EmbedJob, Urgency
from clickmask.store.versions import Version, Versions
from clickmask_backend.interactive.drafts import wait_for_draft
from clickmask_backend.oversight import Oversight
from clickmask_backend.patience import Patience
from clickmask_backend.service import Service
from tests.support.deployment import settings_of
from tests.support.requests import CONFIG

PROJECT = {"id": 1, "created_at": "2023-11-14T22:13:20Z", "label_config": CONFIG}
PROJECT_KEY = "1.1700000000"
SOURCE, RECORD = ImageSource(PROJECT_KEY, 1, "/data/a.png"), ImageRecord("digest", Size(4, 3))


@pytest.fixture
def service(private_redis, site, tmp_path):
    label_studio = {"LABEL_STUDIO_URL": site.url, "LABEL_STUDIO_API_KEY": "a-secret-token"}
    return Service(settings_of(REDIS_URL=private_redis[1], CLICKMASK_WEIGHTS_DIR=tmp_path, **label_studio))


def create_deadline(seconds=60):
    return Patience(threading.Event(), seconds)


def test_clicks_on_one_image_share_a_waiter_that_an_event_wakes(service, monkeypatch):
    scenes, waiting_threads, is_waiting = service._scenes, set(), threading.Event()
    wait_for_event, barrier = scenes.jobs.wait_for_event, threading.Barrier(20)

    def wait_without_recheck(source, after_id, _):
        waiting_threads.add(threading.get_ident())
        is_waiting.set()
        return wait_for_event(source, after_id, 1.9)

    def open_image(_):
        barrier.wait()
        return scenes.open(SOURCE, None, SimpleNamespace(fingerprint="weights"), create_deadline()).size

    monkeypatch.setattr(scenes.jobs, "wait_for_event", wait_without_recheck)
    with ThreadPoolExecutor(barrier.parties) as pool:
        sizes = pool.map(open_image, range(barrier.parties))
        assert is_waiting.wait(30)
        scenes.store.remember(SOURCE, RECORD)
        scenes.jobs.finish(EmbedJob(source=SOURCE))
        assert set(sizes) == {RECORD.size}
    assert len(waiting_threads) == 1
    assert wait_for_event(SOURCE, b"0", 1) != b"0"


def test_clicks_on_one_task_share_each_poll_for_a_draft(service, site):
    site.serve("/api/tasks/1/drafts", b"[]")

    def wait_in_vain(index):
        with pytest.raises(UpstreamError, match="no draft"):
            wait_for_draft(service.label_studio, 1, f"point-{index}", create_deadline(1))

    with ThreadPoolExecutor(20) as pool:
        list(pool.map(wait_in_vain, range(20)))
    assert 1 <= len(site.requests) < 20


def test_an_import_lists_only_its_own_tasks_for_pre_labeling(service, site, redis):
    def list_tasks(request):
        query = parse_qs(urlsplit(request.path).query)
        after = json.loads(query["query"][0])["filters"]["items"][-1]["value"]
        ids = range(after + 1, 20_002)
        tasks = [
            {"id": task_id, "data": {"image": f"/data/{task_id}"}} for task_id in ids[: int(query["page_size"][0])]
        ]
        return 200, {"tasks": tasks, "total": len(ids)}, {}

    site.serve("/api/projects/1/", json.dumps(PROJECT).encode())
    site.serve("/api/tasks/", list_tasks)
    service.prelabels.of(PROJECT_KEY).set_switch(Switch(is_on=True))
    service.handle_webhook(WebhookRequest(action="TASKS_CREATED", project=PROJECT, tasks=[{"id": 20_001}]))
    service.ahead._listing.shutdown()

    assert sum(request.path.startswith("/api/tasks/") for request in site.requests) == 2
    assert redis.keys("clickmask:prelabel:*:queued:*") == [
        f"clickmask:prelabel:{PROJECT_KEY}:queued:20001:True".encode()
    ]


def test_tasks_that_a_full_queue_refused_are_queued_by_the_next_request(service, redis):
    tasks, queue = [{"id": 1, "data": {"image": "/data/a.png"}}], Queue(Urgency.BULK.value, redis)
    service.prelabels.of(PROJECT_KEY).set_switch(Switch(is_on=True))
    redis.rpush(queue.key, *range(MAX_QUEUED))
    with pytest.raises(UnavailableError, match="Start more workers"):
        service.prelabels.prepare(PROJECT_KEY, tasks, CONFIG, delivers=True)
    redis.delete(queue.key)
    service.prelabels.prepare(PROJECT_KEY, tasks, CONFIG, delivers=True)
    assert queue.count == 1


def test_opening_a_long_list_checks_its_last_image_for_replacement(service):
    urls, store = [f"/data/{index}.png" for index in range(40)], service._scenes.store
    store.remember(last := ImageSource(PROJECT_KEY, 1, urls[-1]), RECORD)
    service.ahead.open_tasks(
        PROJECT_KEY, [Task(id=1, data={"image": urls})], CONFIG.replace(' value="$', ' valueList="$')
    )
    assert store.record(last) is None


def test_the_status_page_and_setup_read_no_weights(service, tmp_path, monkeypatch):
    facts = {"run": "1", "labels": [], "options": {}, "trained_on": [], "held_out": [], "figures": {}}
    Versions(tmp_path, PROJECT_KEY).add(Version(base_model="base", base_digest="digest", **facts), b"weights", 0)
    read_paths, read_bytes = [], Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read_paths.append(path) or read_bytes(path))

    names = [Oversight.of(service).projects[0].click_model, service.model_version(PROJECT_KEY)]
    assert (names, {path.suffix for path in read_paths}) == (["sam2.1-hiera-tiny+v1"] * 2, {".json"})
