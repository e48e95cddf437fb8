"""Workers and backends that die, stop or fail. Starting one again is the container runtime's part."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import faulty_worker
from tests.support.pictures import SIZE
from tests.support.requests import CONFIG, brush

pytestmark = pytest.mark.slow

PROJECT = {"id": 4, "created_at": "2023-11-14T22:13:20Z", "label_config": CONFIG}


def is_encoding(cluster):
    return cluster.redis.keys("clickmask:claim:*")


def test_a_click_outlasts_a_worker_that_is_killed_in_its_job(cluster, recovery):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(cluster.expect_mask, cluster.picture())
        cluster.wait_until(lambda: is_encoding(cluster))
        cluster.worker.process.kill()
        with recovery():
            cluster.worker.start()
            waiting.result()


def test_sigterm_lets_a_worker_finish_and_then_clicks_say_that_there_is_none(cluster, recovery):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(cluster.expect_mask, cluster.picture())
        cluster.wait_until(lambda: is_encoding(cluster))
        cluster.worker.process.terminate()
        waiting.result()
    assert cluster.worker.process.wait(60) == 0

    cluster.expect_refusal(picture := cluster.picture(), 503, "No worker is running")
    assert [cluster.http.get(path).status_code for path in ("/health", "/ready", "/ready?only=model")] == [
        200,
        503,
        200,
    ]
    with recovery():
        cluster.worker.start()
        cluster.expect_recovery(picture)
    assert cluster.http.get("/ready").is_success


def test_a_backend_that_is_restarted_between_two_clicks_gives_the_same_mask(cluster, recovery):
    request = cluster.warm.request(points=3)
    before = cluster.warm.mask_in(cluster.http.post("/predict", json=request))
    cluster.backend.child.process.send_signal(signal.SIGTERM)
    cluster.backend.child.process.wait(60)
    with recovery():
        cluster.backend.child.start()
        cluster.wait_until(lambda: cluster.http.get("/health"))
        assert cluster.warm.mask_in(cluster.http.post("/predict", json=request)).iou(before) == 1


def test_a_job_that_always_fails_is_reported_and_holds_up_nothing(cluster):
    cluster.expect_refusal(cluster.picture(width=faulty_worker.RAISES), 500, "RuntimeError")
    assert "RuntimeError" in cluster.http.get("/status").json()["failures"][0]["cause"]
    assert not any(cluster.http.get("/status").json()["queued"].values())


def test_a_worker_that_runs_out_of_gpu_memory_carries_on(cluster, recovery):
    cluster.expect_refusal(picture := cluster.picture(width=faulty_worker.RUNS_OUT_OF_MEMORY_ONCE), 503, "of memory")
    with recovery():
        cluster.expect_recovery(picture)


def test_an_image_that_kills_workers_is_given_up(cluster, recovery):
    deadly = cluster.picture(width=faulty_worker.KILLS)

    def is_given_up():
        if cluster.worker.process.poll() is not None:
            cluster.worker.start()
        return waiting.done()

    with ThreadPoolExecutor() as pool, recovery():
        waiting = pool.submit(cluster.wait_until, lambda: "keep dying" in cluster.click(deadly).text)
        cluster.wait_until(is_given_up, seconds=150)
        waiting.result()
    assert cluster.worker.process.poll() is None


@pytest.fixture
def predictions(cluster):
    """Those stored for project 5, which has three open tasks."""
    site, stored = cluster.site, []

    def answer(request):
        if request.command == "POST":
            stored.append(json.loads(request.body))
        return 200, [it for it in stored if request.path.endswith(f"?task={it['task']}")], {}

    tasks = [{"id": number, "data": {"image": cluster.warm.url}} for number in (1, 2, 3)]
    site.serve("/api/projects/5/", lambda _: (200, PROJECT | {"id": 5}, {}))
    site.serve("/api/ml/", lambda _: (200, [{"title": "clickmask"}], {}))
    site.serve("/api/webhooks/", b"[]")
    site.serve("/api/tasks/", lambda _: (200, {"tasks": tasks}, {}))
    site.serve("/api/predictions/", answer)
    for task in tasks:
        site.serve(f"/api/tasks/{task['id']}/annotations/", b"[]")
    return stored


def test_pre_labeling_outlasts_sigterm_and_after_a_kill_a_second_run_writes_only_the_rest(cluster, predictions):
    def wait_for_task(number):
        cluster.wait_until(lambda: any(it.path == f"/api/tasks/{number}/annotations/" for it in cluster.site.requests))

    with ThreadPoolExecutor() as pool:
        first = pool.submit(cluster.backend.run, "prelabel", 5)
        wait_for_task(1)
        cluster.worker.process.terminate()
        assert (cluster.worker.process.wait(90), [it["task"] for it in predictions]) == (0, [1])
        cluster.worker.start()
        wait_for_task(2)
        cluster.worker.process.kill()
        cluster.worker.start()
        assert "Run this again" in first.result().stderr
    assert "for 1 tasks; 2 needed none" in cluster.backend.run("prelabel", 5).stdout
    assert [it["task"] for it in predictions] == [1, 3, 2]


@pytest.mark.parametrize("victim", ["the run", "its worker"])
def test_training_that_is_killed_ends_and_can_be_started_again(cluster, recovery, victim):
    asked, released = threading.Event(), threading.Event()
    annotation = {"result": [brush("a", cluster.warm.truth, size=SIZE)], "updated_at": "", "ground_truth": False}
    tasks = [{"id": 1, "data": {"image": cluster.warm.url}, "annotations": [annotation | {"was_cancelled": False}]}]
    cluster.site.serve("/api/projects/4/", lambda _: (200, PROJECT, {}))
    cluster.site.serve("/api/tasks/", lambda _: (asked.set(), released.wait(90), (200, {"tasks": tasks}, {}))[-1])

    def start():
        return cluster.http.post("/projects/4/runs", json={}).json()["id"]

    first = start()
    assert asked.wait(90)
    (run,) = psutil.Process(cluster.trainer.process.pid).children()
    with recovery():
        if victim == "the run":
            run.kill()
            cluster.wait_until(lambda: "ended with status" in cluster.http.get(f"/projects/4/runs/{first}").text)
        else:
            cluster.trainer.process.kill()
            cluster.trainer.start()
        cluster.wait_until(lambda: start() != first)
    released.set()
    assert not run.is_running() or run.status() == psutil.STATUS_ZOMBIE
    cluster.http.delete("/projects/4/runs/active")
    cluster.wait_until(
        lambda: cluster.http.get("/projects/4/models").json()["runs"][0]["state"] in ("failed", "cancelled")
    )
    assert cluster.http.get("/projects/4/models").json()["number_in_service"] == 0
