"""Redis and the weights folder."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from clickmask.store.embeddings import EmbeddingStore
from clickmask.store.versions import Version, Versions

pytestmark = pytest.mark.slow


def test_redis_restarts_under_a_waiting_click(cluster, recovery):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(cluster.expect_mask, cluster.picture())
        cluster.wait_until(lambda: cluster.redis.keys("clickmask:claim:*"))
        cluster.redis_server.stop()
        cluster.expect_mask(cluster.warm)
        assert "REDIS_URL" in cluster.http.get("/ready").json()["detail"]
        assert "clickmask_redis_up 0.0" in cluster.backend.metrics()
        assert "Redis is unavailable" in cluster.http.get("/").text
        with recovery():
            cluster.redis_server.start()
            waiting.result()
    cluster.wait_until(lambda: cluster.http.get("/status").json()["trainers"])
    cluster.expect_mask(cluster.warm)


def test_redis_stops_answering(cluster, recovery):
    cluster.redis_server.process.send_signal(signal.SIGSTOP)
    try:
        for _ in range(10):
            cluster.expect_mask(cluster.warm)
        assert "stopped answering" in cluster.http.get("/status").json()["redis_problem"]
    finally:
        cluster.redis_server.process.send_signal(signal.SIGCONT)
    with recovery():
        cluster.expect_recovery()


def test_redis_is_flushed(cluster, recovery):
    cluster.redis.flushall()
    with recovery():
        cluster.expect_recovery()


def test_redis_is_full(cluster, recovery):
    for index in range(16):
        EmbeddingStore(cluster.redis, 2**30).put(f"earlier-{index}", bytes(2**22))
    cluster.redis.config_set("maxmemory", cluster.redis.info()["used_memory"] * 9 // 10)
    try:
        with recovery():
            cluster.expect_recovery()
        info = cluster.redis.info()
        assert info["errorstat_OOM"]["count"]
        assert cluster.http.get("/status").json()["cache_bytes"] <= info["maxmemory"] / 2
    finally:
        cluster.redis.config_set("maxmemory", 0)


def test_a_damaged_embedding_is_made_again(cluster, recovery):
    picture, before = cluster.picture(), set(cluster.redis.keys("clickmask:embedding:*"))
    cluster.backend.results(picture.request() | {"params": None})
    cluster.wait_until(lambda: set(cluster.redis.keys("clickmask:embedding:*")) - before)
    (key,) = set(cluster.redis.keys("clickmask:embedding:*")) - before
    cluster.redis.setrange(key, 2**20, bytes(2**20))
    with recovery():
        cluster.expect_mask(picture)


@pytest.mark.parametrize("file", ["versions/1.safetensors", "versions/1.json", "state.json"])
def test_the_base_model_stands_in_for_a_damaged_version_until_it_is_restored(cluster, checkpoint, decoder, file):
    versions = Versions(cluster.weights_dir, project := f"{900 + len(file)}.1")
    facts = {"run": "1", "labels": [], "options": {}, "trained_on": [], "held_out": [], "figures": {}}
    versions.add(Version(base_model=checkpoint.name, base_digest=checkpoint.digest, **facts), decoder.to_bytes(), 0)
    whole = (versions.folder / file).read_bytes()
    for content, name in ((whole[:50], checkpoint.name), (whole, f"{checkpoint.name}+v1")):
        (versions.folder / file).write_bytes(content)
        response = cluster.http.post("/predict", json=cluster.warm.request() | {"project": project})
        assert response.json()["results"][0]["model_version"] == name
        assert cluster.warm.mask_in(response).iou(cluster.warm.truth) > 0.9
        assert file in cluster.http.get("/").text
