"""A new object keeps off the accepted ones, also before a draft holds them, and never merges with another."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from scripts import services
from tests.support.pictures import BODY, CORE, DISC, HEAD, NESTED_SCENE, SHELL, encoded
from tests.support.prompting import TaskSession, accepted
from tests.support.requests import box, brush, mask_of, point, predict

pytestmark = pytest.mark.slow

WHOLE = CORE | SHELL
ON_CORE, ON_SHELL, AROUND_SHELL = point(160, 120), point(160, 62), box(78, 38, 242, 202)
OVERLAPPING_PROJECT = {"id": 7, "created_at": "2023-11-14T22:13:20Z", "maximum_annotations": 2}
PRELABEL = brush("prelabel", CORE, origin="prediction", meta={"prelabel": "signature"})


@pytest.fixture
def click(backend, uploads):
    return TaskSession(backend, uploads, uploads.serve("/data/upload/1/nested.png", encoded(NESTED_SCENE)))


def test_without_neighbors_a_click_on_the_shell_takes_the_core_too(click):
    assert mask_of(click([ON_SHELL])[0]).iou(WHOLE) > 0.9


@pytest.mark.parametrize("prompt", [ON_SHELL, AROUND_SHELL], ids=["point", "box"])
def test_a_new_object_keeps_off_an_accepted_one_without_waiting(click, prompt):
    (region,) = click([prompt], draft=[accepted(CORE)])
    assert (mask_of(region).overlap(CORE), mask_of(region).iou(SHELL) > 0.9, click.waited) == (0, True, False)


@pytest.mark.parametrize(
    "fields",
    [
        {"draft": [brush("dog", CORE, label="Dog")]},
        {"predictions": [{"result": [PRELABEL]}]},
        {"annotations": [{"result": [accepted(CORE)]}]},
    ],
    ids=["another label", "a pre-label before the first draft", "an annotation before the first draft"],
)
def test_other_neighbors(click, fields):
    (region,) = click([ON_SHELL], **fields)
    assert (mask_of(region).overlap(CORE), click.waited) == (0, False)


def test_what_the_labeler_does_not_see_is_no_neighbor(click, uploads):
    uploads.serve("/api/projects/7/", lambda _: (200, OVERLAPPING_PROJECT, {}))
    hidden = {"annotations": [{"result": [accepted(CORE)]}], "predictions": [{"result": [brush("theirs", CORE)]}]}
    assert mask_of(click([ON_SHELL], project="7.1700000000", **hidden)[0]).iou(WHOLE) > 0.9


@pytest.mark.parametrize("prompt", [ON_CORE, box(123, 83, 197, 157)], ids=["point", "box"])
def test_an_object_may_lie_inside_one_of_another_label(click, prompt):
    (region,) = click([prompt], draft=[brush("dog", WHOLE, label="Dog")])
    assert (region["id"] != "dog", mask_of(region).iou(CORE) > 0.9, click.waited) == (True, True, False)


def test_a_box_around_an_accepted_object_gives_no_duplicate(click):
    assert click([AROUND_SHELL], draft=[accepted(WHOLE)]) == []
    assert "no object that is not labeled yet" in click.list_failures()[0]


def test_a_recent_suggestion_is_a_neighbor_until_a_newer_draft_lacks_it(click):
    core = mask_of(click([ON_CORE])[0])
    assert (mask_of(click([ON_SHELL])[0]).overlap(core), click.waited) == (0, False)
    assert mask_of(click([point(160, 180)], draft=[], is_draft_new=True)[0]).iou(WHOLE) > 0.9


def test_another_labelers_suggestion_is_no_neighbor(click):
    click([ON_CORE], draft=[], user="bob")
    assert mask_of(click([ON_SHELL], draft=[], user="ann")[0]).iou(WHOLE) > 0.9


def test_a_suggestion_that_a_reload_discarded_expires(click):
    click([ON_CORE], draft=[])
    click.advance_time(40)
    assert mask_of(click([point(160, 62, label="Dog")], draft=[ON_CORE])[0]).iou(WHOLE) > 0.9


def test_with_overlap_an_older_anonymous_suggestion_is_another_labelers(click, uploads):
    uploads.serve("/api/projects/7/", lambda _: (200, OVERLAPPING_PROJECT, {}))
    click([ON_CORE], project="7.1700000000")
    click.advance_time(10)
    assert mask_of(click([ON_SHELL], project="7.1700000000")[0]).iou(WHOLE) > 0.9


def test_a_client_that_is_not_the_editor_gets_independent_masks(click):
    click([point(160, 120, positive=None)])
    assert mask_of(click([point(160, 62, positive=None)])[0]).iou(WHOLE) > 0.9


@pytest.mark.parametrize(
    ("rejected", "retry", "expected"),
    [
        (ON_SHELL, [ON_CORE], CORE),
        (ON_CORE, [box(123, 83, 197, 157)], CORE),
        (ON_CORE, [ON_SHELL, point(165, 125)], WHOLE),
    ],
    ids=["a part of it", "a box around it", "a second point in it"],
)
def test_a_rejected_suggestion_does_not_block_the_next_attempt(click, rejected, retry, expected):
    click([rejected])
    (region,) = click(retry)
    assert (mask_of(region).iou(expected) > 0.9, click.waited) == (True, False)


def test_a_second_click_in_an_unsaved_suggestion_never_duplicates_it(click):
    (first,) = click([ON_CORE])
    second_click = point(165, 125)
    (second,) = click([second_click], saved=[[first, second_click]])
    assert (second["id"], mask_of(second).iou(CORE) > 0.9) == (first["id"], True)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (point(230, 150), point(230, 75), [BODY, HEAD]),
        (point(230, 150), point(235, 160), [BODY]),
        (box(30, 60, 130, 160), box(188, 108, 272, 192), [DISC, BODY]),
    ],
    ids=["touching objects", "one object", "boxes"],
)
def test_prompts_that_outrun_the_response_do_not_merge_objects(backend, uploads, first, second, expected):
    is_released, path = threading.Event(), f"/data/upload/1/slow-{second['id']}.png"

    def serve_after_release(_):
        is_released.wait(60)
        return 200, uploads.routes["/data/upload/1/scene.png"], {}

    def count_requests():
        return len(backend.redis.hkeys(next(backend.redis.scan_iter(f"clickmask:prompts:*:{task_id}:*"), "none")))

    uploads.serve(path, serve_after_release)
    task_id = TaskSession(backend, uploads).task_id
    with ThreadPoolExecutor() as pool:
        for count in (1, 2):
            response = pool.submit(backend.regions, predict(path, [first, second][:count], id=task_id))
            services.wait_until(lambda count=count: count_requests() == count, backend.child, 30)
        is_released.set()
    masks = list(map(mask_of, response.result()))
    assert [mask.iou(it) > 0.9 for mask, it in zip(masks, expected, strict=True)] == [True] * len(expected)
    assert len(masks) == 1 or not masks[0].overlap(masks[1])
