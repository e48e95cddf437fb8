"""Each role in a process of its own, as a deployment runs them, and a labeler who never stops clicking."""

import itertools
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import numpy as np
from redis import Redis

from clickmask.geometry import Size
from clickmask.labelstudio.rle import rle_to_mask
from clickmask.processes import Child, start_private_redis
from scripts import services
from tests.support.deployment import deployed
from tests.support.pictures import RED, disc, encoded, paint
from tests.support.requests import point, predict
from tests.support.site import running_site

MEMORY_CAP_BYTES = 4 * 2**30


class Picture:
    """An uploaded image of one disc, which no other picture has in the same place."""

    seeds = itertools.count()

    def __init__(self, site, width=320, url=None):
        self.rng = np.random.default_rng(seed := next(self.seeds))
        self.size, self.truth = Size(width, 240), disc(*self.rng.integers((90, 80), (210, 160)), 60)
        self.content, self.url = encoded(paint(self.size, (self.truth, RED), seed=seed)), url or f"/data/{seed}.png"
        site.serve(self.url, self.content)

    def request(self, points=1):
        """New spots each time, so that no remembered answer helps."""
        spots = self.truth.window.centre + self.rng.uniform(-20, 20, (points, 2))
        return predict(self.url, [point(x, y, size=self.size) for x, y in spots.tolist()])

    def mask_in(self, response):
        return rle_to_mask(bytes(response.json()["results"][0]["result"][0]["value"]["rle"]), self.size)


class Cluster:
    def __init__(self, running, folder, weights_dir):
        self.site = running.enter_context(running_site())
        self.redis_server, url = start_private_redis(Path(running.enter_context(tempfile.TemporaryDirectory())))
        running.callback(self.redis_server.stop)
        self.redis, self.weights_dir = Redis.from_url(url), weights_dir
        settings = {"LABEL_STUDIO_URL": self.site.url, "LABEL_STUDIO_API_KEY": "a-token", "REDIS_URL": url}
        settings["CLICKMASK_WEIGHTS_DIR"] = str(weights_dir)

        env = services.clean_env(settings) | {"PYTHONPATH": str(services.ROOT)}
        log = running.enter_context((folder / "workers.log").open("ab"))
        self.worker, self.trainer = (
            Child("A worker", [sys.executable, "-m", *command], env, log, folder)
            for command in (["tests.support.faulty_worker", "worker"], ["clickmask", "worker", "--training"])
        )
        running.callback(self.worker.stop)
        running.callback(self.trainer.stop)
        self.backend = running.enter_context(deployed(folder, settings, ("serve",)))
        self.http = self.backend.http
        self.warm = self.picture()
        self.expect_mask(self.warm)

    def picture(self, **options):
        return Picture(self.site, **options)

    def click(self, picture):
        return self.http.post("/predict", json=picture.request())

    def expect_mask(self, picture):
        response = self.click(picture)
        assert response.is_success, response.text
        assert picture.mask_in(response).iou(picture.truth) > 0.9

    def expect_refusal(self, picture, status, cause):
        response = self.click(picture)
        assert (response.status_code, cause in response.text) == (status, True), response.text

    def expect_recovery(self, picture=None):
        """Without anybody's help, an image that is not in the cache gets its mask."""
        picture = picture or self.picture()
        self.wait_until(lambda: self.click(picture).is_success)
        self.expect_mask(picture)

    def wait_until(self, condition, seconds=90):
        services.wait_until(condition, self.backend.child, seconds)

    @contextmanager
    def clicking(self):
        """Clicks on an embedded image throughout. Each must get the right mask, if there is a backend to ask."""
        answers, done = [], threading.Event()

        def work():
            while not done.wait(0.5):
                try:
                    answers.append(self.click(self.warm))
                except httpx.ConnectError, httpx.RemoteProtocolError, httpx.ReadError:
                    continue

        (labeler := threading.Thread(target=work)).start()
        try:
            yield
            count = len(answers)
            self.wait_until(lambda: len(answers) > count)
        finally:
            done.set()
            labeler.join()
        assert [it.text for it in answers if not it.is_success] == []
        assert min(self.warm.mask_in(it).iou(self.warm.truth) for it in answers) > 0.9


@contextmanager
def running_cluster(folder, weights_dir):
    with ExitStack() as running:
        yield Cluster(running, folder, weights_dir)


@contextmanager
def timed(record_property, name="seconds to recover"):
    """For `pytest --junitxml`. No test asserts a time."""
    start = time.monotonic()
    yield
    record_property(name, round(time.monotonic() - start, 1))
