"""What is within a limit works and what is past it is refused, both under a cap on memory."""

import resource
import signal
import struct
import sys
import zlib

import pytest
from PIL import Image, ImageDraw
from rq import Queue

from clickmask.geometry import Size
from clickmask.images.fetch import MAX_IMAGE_BYTES
from clickmask.labelstudio.messages import MAX_CONTEXT_ENTRIES, MAX_POINTS
from clickmask.labelstudio.rle import rle_to_mask
from clickmask.store.queues import MAX_QUEUED, Urgency
from clickmask_backend.wire import MAX_REQUEST_BYTES
from tests.support.cluster import MEMORY_CAP_BYTES
from tests.support.pictures import RED, disc, encoded
from tests.support.requests import point, predict

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has prlimit.")]


@pytest.fixture(autouse=True)
def _memory_cap(quiet_cluster):
    pids = [child.process.pid for child in (quiet_cluster.worker, quiet_cluster.backend.child)]
    for pid in pids:
        resource.prlimit(pid, resource.RLIMIT_DATA, (MEMORY_CAP_BYTES, -1))
    yield
    for pid in pids:
        resource.prlimit(pid, resource.RLIMIT_DATA, (-1, -1))


def test_100_megapixels_work(cluster):
    image, truth = Image.new("RGB", size := Size(12_500, 8_000), "grey"), disc(9000, 5000, 2000)
    ImageDraw.Draw(image).ellipse(truth.window, RED)
    cluster.site.serve("/data/huge.jpg", encoded(image, "JPEG"))
    (region,) = cluster.backend.regions(predict("/data/huge.jpg", [point(9000, 5000, size=size)]))
    assert rle_to_mask(bytes(region["value"]["rle"]), size).iou(truth) > 0.97


def test_too_many_pixels_are_refused_from_the_header(cluster):
    picture = cluster.picture()
    header = b"IHDR" + struct.pack(">II", 13_000, 13_000) + picture.content[24:29]
    cluster.site.serve(
        picture.url, picture.content[:12] + header + zlib.crc32(header).to_bytes(4) + picture.content[33:]
    )
    cluster.expect_refusal(picture, 422, "160 megapixels")


def test_too_many_bytes_are_refused_whether_declared_or_packed(cluster):
    packer = zlib.compressobj(1, wbits=31)
    bomb = b"".join(packer.compress(bytes(2**20)) for _ in range(MAX_IMAGE_BYTES // 2**20 + 1)) + packer.flush()
    for body, headers in ((b"", {"Content-Length": MAX_IMAGE_BYTES + 1}), (bomb, {"Content-Encoding": "gzip"})):
        picture = cluster.picture()
        cluster.site.serve(picture.url, lambda _, body=body, headers=headers: (200, body, headers))
        cluster.expect_refusal(picture, 422, "larger than 256 MB")


def test_a_huge_request_is_refused_whether_declared_or_streamed(cluster):
    for content in (b" " * (MAX_REQUEST_BYTES + 1), (b" " * 2**20 for _ in range(MAX_REQUEST_BYTES // 2**20 + 1))):
        response = cluster.http.post("/predict", content=content, headers={"Content-Type": "application/json"})
        assert (response.status_code, "64 MB" in response.text) == (413, True)
    assert "64 MB" in cluster.http.get("/").text


@pytest.mark.parametrize(
    ("points", "cause"), [(MAX_POINTS + 1, "at most 100"), (MAX_CONTEXT_ENTRIES + 1, "at most 4000")]
)
def test_too_many_prompts(cluster, points, cause):
    response = cluster.http.post("/predict", json=cluster.warm.request(points))
    assert (response.status_code, cause in response.text) == (422, True), response.text


def test_a_full_queue_refuses_more(cluster):
    cluster.worker.process.send_signal(signal.SIGSTOP)  # So that it takes none.
    queue = Queue(Urgency.WAITING.value, cluster.redis)
    try:
        cluster.redis.rpush(queue.key, *map(str, range(MAX_QUEUED + 1)))
        cluster.expect_refusal(cluster.picture(), 503, "Start more workers")
    finally:
        cluster.redis.delete(queue.key)
        cluster.worker.process.send_signal(signal.SIGCONT)
    cluster.expect_recovery()
