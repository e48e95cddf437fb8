"""Every shape of context that the editor sends, through HTTP, Redis, a worker and real weights."""

import math

import pytest

from tests.support.pictures import BODY, DISC, FIGURE, HEAD, OTHER_DISC, OTHER_SIZE
from tests.support.requests import (
    IMAGE,
    PROMPTS,
    SHARED_LABELS_CONFIG,
    box,
    control,
    mask_of,
    point,
    predict,
    view,
    with_labels_tag,
)

pytestmark = pytest.mark.slow

SCENE_URL, OTHER_URL = "/data/upload/1/scene.png", "/data/upload/1/other.png"
ON_DISC, AROUND_DISC, AROUND_FIGURE = point(80, 110), box(30, 60, 130, 160), box(185, 45, 275, 195)
DIAMOND_SIDE = 50 * math.sqrt(2)


@pytest.mark.parametrize(
    ("context", "truth"),
    [
        pytest.param([ON_DISC], DISC, id="point"),
        pytest.param([point(80, 110, positive=None)], DISC, id="point restored from a draft"),
        pytest.param([point(80, 110, image_rotation=90)], DISC, id="rotated view"),
        pytest.param([point(230, 160), point(230, 70)], FIGURE, id="two points"),
        pytest.param([point(230, 160), point(230, 70, positive=False)], BODY, id="Alt-click"),
        pytest.param([point(230, 70), point(230, 160, positive=False)], HEAD, id="Alt-click the other way"),
        pytest.param([AROUND_FIGURE], FIGURE, id="box"),
        pytest.param([AROUND_FIGURE, AROUND_DISC], DISC, id="earlier box sent again"),
        pytest.param([box(185, 45, 320, 240)], FIGURE, id="box up to the edge"),
        pytest.param([box(80, 60, 80 + DIAMOND_SIDE, 60 + DIAMOND_SIDE, rotation=45)], DISC, id="rotated box"),
        pytest.param(
            [ON_DISC, ON_DISC | {"type": "brushlabels", "from_name": "mask"}],
            DISC,
            id="after selecting a mask",
        ),
    ],
)
def test_prompts_give_the_object(backend, context, truth):
    (region,) = backend.regions(predict(SCENE_URL, context))
    assert mask_of(region).iou(truth) > 0.9


def test_a_result_says_where_it_belongs_and_how_it_came_about(backend):
    (prediction,) = backend.results(predict(SCENE_URL, [point(80, 120, label="Dog")]))
    (region,) = prediction["result"]
    assert (region["from_name"], region["to_name"], region["type"]) == ("mask", "image", "brushlabels")
    assert region["value"]["brushlabels"] == ["Dog"]
    assert region["origin"] == "prediction"
    assert 0.8 < region["score"] <= 1
    assert prediction["model_version"] == "sam2.1-hiera-tiny"
    assert region["meta"] == {
        "area": mask_of(region).area,
        "format": 1,
        "model_version": "sam2.1-hiera-tiny",
        "prompts": [{"id": "point-80-120", "x": 25, "y": 50, "is_positive": True}],
    }


@pytest.mark.parametrize("prompt", [ON_DISC, AROUND_DISC])
def test_a_labels_tag_gets_a_brush_and_labels_pair(backend, prompt):
    drawn, labeled = backend.regions(predict(SCENE_URL, with_labels_tag(prompt), SHARED_LABELS_CONFIG))
    assert drawn["id"] == labeled["id"]
    assert (drawn["type"], drawn["from_name"]) == ("brush", "mask")
    assert (labeled["type"], labeled["from_name"], labeled["value"]["labels"]) == ("labels", "label", ["Cat"])
    assert mask_of(drawn).iou(DISC) > 0.9


def test_a_point_without_a_label_gets_a_mask_without_one(backend):
    (region,) = backend.regions(predict(SCENE_URL, with_labels_tag(ON_DISC)[:1], SHARED_LABELS_CONFIG))
    assert region["type"] == "brush"
    assert mask_of(region).iou(DISC) > 0.9


def test_a_second_image_tag_gets_its_own_control(backend):
    second = (
        '<Image name="b" value="$b"/>' + control("BrushLabels", "mask-b", "b") + control("KeyPointLabels", "p", "b")
    )
    config = view(IMAGE, control("BrushLabels", "mask"), PROMPTS, second)
    context = [point(105, 150, size=OTHER_SIZE, to_name="b", from_name="p")]
    (region,) = backend.regions(predict({"image": SCENE_URL, "b": OTHER_URL}, context, config))
    assert (region["from_name"], region["to_name"]) == ("mask-b", "b")
    assert mask_of(region).iou(OTHER_DISC) > 0.9


def test_points_on_other_images_of_a_list_are_left_out(backend):
    config = view('<Image name="image" valueList="$images"/>', control("BrushLabels", "mask"), PROMPTS)
    context = [point(20, 20, item_index=0), point(105, 150, size=OTHER_SIZE, item_index=1)]
    (region,) = backend.regions(predict({"images": [SCENE_URL, OTHER_URL]}, context, config))
    assert region["item_index"] == 1
    assert len(region["meta"]["prompts"]) == 1
    assert mask_of(region).iou(OTHER_DISC) > 0.9


@pytest.mark.parametrize("context", [[], [point(20, 220, positive=False)]], ids=["empty", "Alt-click alone"])
def test_nothing_to_segment_gives_no_region(backend, context):
    assert backend.regions(predict(SCENE_URL, context)) == []
