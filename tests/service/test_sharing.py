"""Many requests, labelers, backends and workers over one cache."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from scripts import services
from tests.support.deployment import deployed
from tests.support.pictures import DISC, FIGURE, OTHER_DISC, OTHER_SIZE, RED, SIZE, encoded, paint
from tests.support.requests import mask_of, point, predict

pytestmark = pytest.mark.slow


def test_opening_a_task_embeds_it_and_an_image_is_embedded_once(backend, uploads):
    url = uploads.serve("/data/upload/1/opened.png", encoded(paint(SIZE, (DISC, RED), seed=1)))
    before = backend.encoder_runs()
    assert backend.results(predict(url, None)) == [[]]
    services.wait_until(lambda: backend.encoder_runs() > before, backend.child, 60)

    # Opened again, and under another URL in another project.
    backend.results(predict(url, None))
    copy = uploads.serve("/data/upload/2/copy.png", uploads.routes["/data/upload/1/opened.png"])
    for request in (predict(url, [point(80, 110)]), predict(copy, [point(80, 110)], project="2.1700000001")):
        assert mask_of(backend.regions(request)[0]).iou(DISC) > 0.9
    assert backend.encoder_runs() == before + 1


def test_backends_and_workers_share_only_redis(private_redis, upload_settings, tmp_path):
    settings = upload_settings | {"REDIS_URL": private_redis[1]}
    first = predict("/data/upload/1/scene.png", [point(230, 160), point(230, 70)])
    second = predict("/data/upload/1/other.png", [point(105, 150, size=OTHER_SIZE)])
    with (
        deployed(tmp_path, settings, ("up", "--workers", "2"), workers=None) as one,
        deployed(tmp_path, settings, ("serve",), workers=2) as other,
        ThreadPoolExecutor(16) as crowd,
    ):
        clicks = [(backend, request) for backend in (one, other) for request in (first, second)] * 4
        masks = list(crowd.map(lambda click: mask_of(click[0].regions(click[1])[0]), clicks))
        assert all(mask.iou(masks[0]) == 1 for mask in masks[::2]), "every replica gives the same answer"
        assert masks[0].iou(FIGURE) > 0.9
        assert all(mask.iou(OTHER_DISC) > 0.9 for mask in masks[1::2])
        services.wait_until(lambda: one.encoder_runs() >= 2, one.child, 10)
        assert one.encoder_runs() == 2

        # Each backend reports the clicks of both.
        for backend in (one, other):
            services.wait_until(
                lambda it=backend: 'clicks_total{outcome="answered"} 16.0' in it.metrics(), one.child, 10
            )
        samples = {
            it.name: it.value for family in text_string_to_metric_families(one.metrics()) for it in family.samples
        }
        assert (samples["clickmask_click_seconds_count"], samples["clickmask_redis_up"]) == (16, 1)
        assert samples["clickmask_embed_seconds_count"] == 2
