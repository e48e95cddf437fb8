"""A real deployment, with a small web server that plays Label Studio's part."""

import itertools
import json
import threading
import time
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import orjson
from PIL import Image
from redis import Redis
from skimage import data

from clickmask.geometry import Mask, Size
from clickmask.images.source import ImageRecord, ImageSource, digest_of
from clickmask.labelstudio.rle import rle_to_mask
from clickmask.store.embeddings import EmbeddingStore
from scripts.services import ROOT
from tests.support.deployment import CREDENTIALS, Deployment
from tests.support.pictures import RED, disc, encoded
from tests.support.requests import CONFIG, point, predict
from tests.support.site import Site

FULL_HD, TWELVE_MP = Size(1920, 1080), Size(4000, 3000)
PROJECT = {"id": 1, "created_at": "2023-11-14T22:13:20Z", "label_config": CONFIG}
PROJECT_KEY = "1.1700000000"


@dataclass(frozen=True)
class Task:
    id: int
    jpeg: bytes
    size: Size
    truth: Mask
    annotated: list | None = None

    @property
    def url(self) -> str:
        return f"/data/upload/1/{self.id}.jpg"

    def mask_in(self, results: list) -> Mask:
        return rle_to_mask(bytes(results[0]["result"][0]["value"]["rle"]), self.size)

    def point(self, rng: np.random.Generator) -> dict:
        """A spot on the object that nobody has clicked, so that no remembered answer helps."""
        window = self.truth.window
        x, y = (np.array(window[:2]) + np.array(window.size) * rng.uniform(0.35, 0.65, 2)).tolist()
        return point(x, y, size=self.size)

    def correction(self, rng: np.random.Generator) -> dict:
        """A negative click just inside the outline. It costs more than a click that the mask already obeys."""
        window, angle = self.truth.window, rng.uniform(0, 2 * np.pi)
        x, y = (window.centre + 0.48 * window.width * np.array([np.cos(angle), np.sin(angle)])).tolist()
        return point(x, y, False, size=self.size)


@dataclass
class Bench:
    deployment: Deployment
    site: Site
    redis: Redis
    model: str
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    listed: list[Task] = field(default_factory=list)  # What the project's task list holds.

    def __post_init__(self) -> None:
        self._local = threading.local()
        self._ids = itertools.count(1)
        self.site.serve("/api/projects/1/", lambda _: (200, PROJECT, {}))
        self.site.serve("/api/tasks/", self._task_list)

    def task(self, size: Size = FULL_HD, radius: int | None = None) -> Task:
        """A grainy photograph with a disc somewhere in it."""
        radius = radius or size.height // 4
        photo = Image.fromarray((data.coffee, data.chelsea, data.rocket)[self.rng.integers(3)]())
        pixels = np.array(photo.resize(size)) // 2 + self.rng.integers(0, 16, (size.height, size.width, 1), np.uint8)
        truth = disc(*(self.rng.integers(radius + 1, side - radius - 1) for side in size), radius)
        pixels[truth.window.slices][truth.bits] = RED
        return self.serve(encoded(Image.fromarray(pixels), "JPEG", quality=90), size, truth)

    def copy(self, task: Task) -> Task:
        """Another file with the same pixels, which is another image to clickmask."""
        return self.serve(task.jpeg + self.rng.bytes(8), task.size, task.truth)

    def embedded_copies(self, count: int, distinct: int = 6) -> list[Task]:
        """Spares the encoder: each copy gets the embedding of its original."""
        store, originals = EmbeddingStore(self.redis, 2**32), [self.task() for _ in range(distinct)]
        for task in originals:
            self.click(task, [task.point(self.rng)])
        copies = [self.copy(originals[index % distinct]) for index in range(count)]
        for index, task in enumerate(copies):
            digest, record = digest_of(originals[index % distinct].jpeg), ImageRecord(digest_of(task.jpeg), task.size)
            (name,) = self.redis.keys(f"clickmask:embedding:*:{digest}:0,0,*")
            key = name.decode().removeprefix("clickmask:embedding:")
            store.put(key.replace(digest, record.digest), store.get(key))
            store.remember(ImageSource(PROJECT_KEY, task.id, task.url), record)
        return copies

    def request(self, task: Task, context: list | None, config: str = CONFIG, **fields: object) -> bytes:
        return orjson.dumps(predict(task.url, context, config, id=task.id, **fields))

    def post(self, body: bytes) -> tuple[float, list]:
        """Milliseconds, from sending to having parsed the answer, and the answer."""
        # httpx would add a millisecond or two of its own, and take them from the backend's cores.
        url, login = self.deployment.http.base_url, b64encode(":".join(CREDENTIALS.values()).encode()).decode()
        if not (connection := getattr(self._local, "connection", None)):
            connection = self._local.connection = HTTPConnection(url.host, url.port, timeout=100)
        start = time.perf_counter()
        headers = {"Content-Type": "application/json", "Authorization": f"Basic {login}"}
        connection.request("POST", "/predict", body, headers)
        results = orjson.loads(connection.getresponse().read())["results"]
        return 1000 * (time.perf_counter() - start), results

    def click(self, task: Task, context: list, **options: object) -> tuple[float, Mask]:
        milliseconds, results = self.post(self.request(task, context, **options))
        return milliseconds, task.mask_in(results)

    def train(self, options: dict) -> dict:
        """As `clickmask train` does it. Prints how long each stage took."""
        run, stages = self.deployment.http.post("/projects/1/runs", json=options).json(), Counter()
        while run["state"] in ("queued", "running"):
            stage, start = run["stage"], time.perf_counter()
            time.sleep(0.3)
            run = self.deployment.http.get(f"/projects/1/runs/{run['id']}").json()
            stages[stage] += time.perf_counter() - start
        print(", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in stages.items()))
        return run

    def serve(self, jpeg: bytes, size: Size, truth: Mask, annotated: list | None = None) -> Task:
        task = Task(next(self._ids), jpeg, size, truth, annotated)
        self.site.serve(task.url, jpeg)
        return task

    def _task_list(self, request: object) -> tuple:
        query = parse_qs(urlsplit(request.path).query)
        after = json.loads(query["query"][0])["filters"]["items"][-1]["value"]
        annotation = {"updated_at": "", "ground_truth": False, "was_cancelled": False}
        tasks = [
            {"id": task.id, "data": {"image": task.url}, "annotations": [annotation | {"result": task.annotated}]}
            for task in self.listed
            if task.id > after
        ]
        return 200, {"tasks": tasks[: int(query["page_size"][0])]}, {}


def own_weights_dir(folder: Path) -> dict[str, str]:
    """The setting for one that shares the checkout's downloads, but not its projects."""
    (hub := ROOT / "model_weights/hub").mkdir(exist_ok=True)
    (folder / "hub").symlink_to(hub)
    return {"CLICKMASK_WEIGHTS_DIR": str(folder)}


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start)


def show(what: str, ours: float, baseline: float | None = None, unit: str = "ms") -> None:
    beside = f"  baseline {baseline:8.1f} {unit}  {baseline / ours:5.2f}× faster" if baseline else ""
    print(f"{what:<58}{ours:8.1f} {unit}{beside}", flush=True)


def p95(values: Iterable[float]) -> float:
    return float(np.percentile(list(values), 95))
