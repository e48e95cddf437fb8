"""Label Studio, and the images that it holds."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.site import drop_connection

pytestmark = pytest.mark.slow

FAULTS = {
    "down": (lambda _: drop_connection, 502, "Cannot reach Label Studio"),
    "401": (lambda _: lambda _: (401, b"", {}), 502, "LABEL_STUDIO_API_KEY"),
    "missing": (lambda _: lambda _: (404, b"", {}), 502, "answered 404"),
    "file cut short": (lambda content: content[:5000], 422, "cut short"),
    "download cut short": (lambda it: lambda _: (200, it[:5000], {"Content-Length": len(it)}), 502, "Cannot download"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_click_names_the_fault_and_works_once_it_is_gone(cluster, recovery, fault):
    route, status, cause = FAULTS[fault]
    picture = cluster.picture()
    # The same pixels as the warm image, which spares the encoder.
    picture.truth, picture.content = cluster.warm.truth, cluster.warm.content
    cluster.site.serve(picture.url, route(picture.content))
    cluster.expect_refusal(picture, status, cause)
    assert cause in cluster.http.get("/").text
    cluster.site.serve(picture.url, picture.content)
    with recovery():
        cluster.expect_recovery(picture)


def test_a_slow_label_studio_delays_only_its_own_image(cluster, recovery):
    slow, asked, released = cluster.picture(), threading.Event(), threading.Event()
    cluster.site.serve(slow.url, lambda _: (asked.set(), released.wait(60), (200, slow.content, {}))[-1])
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(cluster.expect_mask, slow)
        assert asked.wait(60)
        cluster.expect_mask(cluster.picture())
        assert not waiting.done()
        released.set()
        with recovery():
            waiting.result()
    assert [request.path for request in cluster.site.requests].count(slow.url) == 1


@pytest.mark.parametrize("has_prediction", [False, True], ids=["opened", "pre-labeled, so opened unannounced"])
def test_an_image_that_is_replaced_under_its_url(cluster, recovery, has_prediction):
    old = cluster.picture()
    old.truth = cluster.warm.truth
    cluster.site.serve(old.url, cluster.warm.content)
    cluster.expect_mask(old)
    new = cluster.picture(url=old.url)
    assert new.truth.iou(old.truth) < 0.8
    request = new.request()
    if has_prediction:
        request["tasks"][0]["predictions"] = [{"model_version": "clickmask"}]
    else:
        cluster.backend.results(request | {"params": None})
    with recovery():
        assert new.mask_in(cluster.http.post("/predict", json=request)).iou(new.truth) > 0.9
