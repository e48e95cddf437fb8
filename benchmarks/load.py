"""Many labelers, many clicks and many processes."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import median

import numpy as np
import psutil

from benchmarks.bench import TWELVE_MP, Bench, Task, p95, show, timed
from clickmask.processes import Child
from scripts import services

_CROWD_SECONDS = 30
_MIN_IOUS = (0.8, 0.8, 0.5)  # After each click. The correction asks for less than the disc.


def crowd(bench: Bench, labeler_counts: tuple[int, ...] = (30, 100), busy_process_count: int = 0) -> None:
    """Each labeler clicks their own image every 2 s on average: twice on the object, then a correction."""

    def work(task: Task) -> list[tuple[float, Task, list, float]]:
        rng, start, points, outcomes = np.random.default_rng(task.id), time.monotonic(), [], []
        time.sleep(opened := rng.uniform(0, 2))
        bench.post(bench.request(task, None))
        due = opened + 2
        while due < _CROWD_SECONDS and time.monotonic() < start + _CROWD_SECONDS:
            time.sleep(max(0, start + due - time.monotonic()))
            points = [*(points if len(points) < 3 else []), (task.correction if len(points) == 2 else task.point)(rng)]
            milliseconds, results = bench.post(bench.request(task, points))
            outcomes.append((milliseconds, task, results, _MIN_IOUS[len(points) - 1]))
            due += rng.uniform(1.5, 2.5)
        return outcomes

    tasks = bench.embedded_copies(max(labeler_counts))
    for count in labeler_counts:
        with ThreadPoolExecutor(count) as labelers, ExitStack() as running:
            for _ in range(busy_process_count):
                running.callback(Child("Load", [sys.executable, "-c", "while True: pass"]).stop)
            clicks = [click for outcomes in labelers.map(work, tasks[:count]) for click in outcomes]
        times = [milliseconds for milliseconds, *_ in clicks]
        wrong = [task.mask_in(results).iou(task.truth) < least for _, task, results, least in clicks]
        show(f"{count} labelers, {len(times)} clicks, {sum(wrong)} wrong: p95 (median {median(times):.0f})", p95(times))


def contention(bench: Bench) -> None:
    """The crowd, while another process keeps a core busy."""
    crowd(bench, (30,), busy_process_count=1)


def waiters(bench: Bench) -> None:
    """One labeler's warm clicks, alone and while 100 other clicks wait for an image whose download stalls."""
    warm, stalled, is_released = bench.task(), bench.task(), threading.Event()
    bench.site.serve(stalled.url, lambda _: (is_released.wait(), (200, stalled.jpeg, {}))[-1])

    def time_warm_clicks() -> float:
        return median(bench.click(warm, [warm.point(bench.rng)])[0] for _ in range(40))

    time_warm_clicks()
    show("Warm click alone", time_warm_clicks())
    with ThreadPoolExecutor(100) as labelers:
        clicks = [labelers.submit(bench.click, stalled, [stalled.point(bench.rng)]) for _ in range(100)]
        time.sleep(2)
        show("Warm click while 100 clicks wait", time_warm_clicks())
        is_released.set()
    print(f"{sum(click.result()[1].iou(stalled.truth) > 0.8 for click in clicks)} of those got their mask")


def memory(bench: Bench) -> None:
    """Resident memory over 5,000 clicks on 200 images, and what a 12 MP image adds."""
    children = psutil.Process(bench.deployment.child.process.pid).children()
    backend = next(child for child in children if "serve" in child.cmdline())
    worker = next(child for child in children if "--index=0" in child.cmdline())
    tasks = bench.embedded_copies(200)
    for count in range(1, 5001):
        task = tasks[count // 5 % len(tasks)]
        bench.click(task, [task.point(bench.rng)])
        if count % 1000 == 0:
            show(f"Backend after {count} clicks", backend.memory_info().rss / 2**20, unit="MB")
    show("Worker", worker.memory_info().rss / 2**20, unit="MB")
    task = bench.task(TWELVE_MP)
    bench.click(task, [task.point(bench.rng)])
    for name, process in (("Backend", backend), ("Worker", worker)):
        show(f"{name} after a click at 12 MP", process.memory_info().rss / 2**20, unit="MB")


def sharing(bench: Bench) -> None:
    """A second worker joins, and eight new images are clicked at once."""
    http = bench.deployment.http
    with ExitStack() as running:
        second = running.enter_context(services.clickmask("worker", settings=bench.deployment.settings))
        services.wait_until(lambda: services.is_ready(http, workers=2), second)
        before = {worker["name"]: worker["embedded"] for worker in http.get("/status").json()["workers"]}
        clicks = [(task, [task.point(bench.rng)]) for task in (bench.task() for _ in range(8))]
        with ThreadPoolExecutor(8) as labelers:
            elapsed = timed(lambda: list(labelers.map(lambda click: bench.click(*click), clicks)))
        shares = [worker["embedded"] - before[worker["name"]] for worker in http.get("/status").json()["workers"]]
    show(f"Two workers embedded {shares[0]} and {shares[1]} images", elapsed)
