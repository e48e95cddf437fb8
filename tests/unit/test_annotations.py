import json
import tracemalloc
from urllib.parse import parse_qs, urlsplit

import pytest

from clickmask.errors import InputError
from clickmask.labelstudio.annotations import annotated_images
from clickmask.labelstudio.client import LabelStudio
from clickmask.labelstudio.config import Shape, parse_config
from clickmask.labelstudio.config_template import create_config
from clickmask.labelstudio.messages import ProjectInfo
from clickmask.labelstudio.regions import read_regions
from clickmask.labelstudio.results import Canvas, rewrite_mask, write_mask
from clickmask.prompts import Box, Point
from clickmask.training.holdout import Ledger
from clickmask_worker.project_images import choose_images
from tests.support.deployment import settings_of
from tests.support.pictures import BODY, DISC, HEAD, SIZE, disc
from tests.support.requests import CONFIG, box, brush, entry, point

PROJECT = ProjectInfo(id=1, created_at="2023-11-14T22:13:20Z", label_config=CONFIG)


def annotation(*result, updated_at="1", ground_truth=False, was_cancelled=False):
    return {"result": result, "updated_at": updated_at, "ground_truth": ground_truth, "was_cancelled": was_cancelled}


@pytest.fixture
def read(site):
    def read(count, annotations_of, on_skip=pytest.fail):
        def page(request):
            query = parse_qs(urlsplit(request.path).query)
            after = json.loads(query["query"][0])["filters"]["items"][-1]["value"]
            numbers = range(after + 1, count + 1)[: int(query["page_size"][0])]
            unaccepted = (
                {key: [{"result": [brush("other", HEAD)]}] for key in ("drafts", "predictions")} if count == 1 else {}
            )
            tasks = [{"id": it, "data": {"image": f"/{it}"}, "annotations": annotations_of(it)} for it in numbers]
            return 200, {"tasks": [task | unaccepted for task in tasks]}, {}

        site.serve("/api/tasks/", page)
        label_studio = LabelStudio(settings_of(LABEL_STUDIO_URL=site.url, LABEL_STUDIO_API_KEY="token"))
        return annotated_images(label_studio, PROJECT, on_skip)

    return read


def test_ground_truth_wins_and_skips_never_count(read):
    annotations = [
        annotation(brush("a", HEAD), updated_at="3"),
        annotation(brush("a", DISC), ground_truth=True),
        annotation(brush("a", BODY), updated_at="4", was_cancelled=True),
    ]
    for given, truth in ((annotations, DISC), (annotations[::2], HEAD)):
        (image,) = read(1, lambda _, given=given: given)
        assert [it.mask.iou(truth) for it in image.marks(SIZE).objects] == [1]
    assert list(read(1, lambda _: annotations[2:])) == []


def test_each_mask_counts_once_with_its_weight_and_its_prompts(read):
    click, around = {"x": 25, "y": 50, "is_positive": False}, {"x": 0, "y": 0, "width": 50, "height": 50}
    proposed = brush("proposed", DISC, origin="prediction", meta={"prompts": [around]})
    repeated = proposed | {"type": "keypointlabels", "from_name": "point"}
    corrected = brush("corrected", HEAD, origin="prediction", meta={"prompts": [around, click]})
    polygon = entry(
        "drawn", "polygonlabels", "p", {"points": [[0, 0], [10, 0], [10, 10], [0, 10]], "polygonlabels": ["Dog"]}
    )
    edited = brush("edited", BODY, origin="prediction-changed")
    (image,) = read(
        1, lambda _: [annotation(point(1, 1), proposed, repeated, box(1, 1, 9, 9), corrected, polygon, edited)]
    )

    truths = image.marks(SIZE).objects
    expected = [(DISC.area, "Cat", 0.2), (HEAD.area, "Cat", 0.5), (32 * 24, "Dog", 1), (BODY.area, "Cat", 1)]
    assert [(it.mask.area, it.label, it.weight) for it in truths] == expected
    assert truths[1].prompts == (Box(0, 0, 160, 120), Point(80, 120, positive=False))


@pytest.mark.parametrize("output", [Shape.BRUSH, Shape.BITMASK, Shape.POLYGON])
def test_a_pre_label_counts_as_a_persons_only_if_its_outline_was_changed(read, output):
    target = parse_config(create_config(["Cat"], output)).target("image", ["Cat"])

    def written(mask):
        return write_mask(mask, 1, {"prelabel": "signature"}, target, Canvas("image", None, SIZE))[0]

    relabeled = written(DISC) | {"origin": "prediction-changed"}
    redrawn = relabeled | {"id": "redrawn", "value": written(BODY)["value"]}
    (region,) = read_regions([relabeled | {"id": "trimmed"}])
    (trimmed,) = rewrite_mask(region, HEAD, 1, {"prompts": [{"x": 1, "y": 1, "is_positive": False}]}, SIZE)
    (image,) = read(1, lambda _: [annotation(relabeled, redrawn, trimmed | {"origin": "prediction-changed"})])
    assert [it.weight for it in image.marks(SIZE).objects] == [0.2, 1, 0.5]


def test_an_annotation_that_was_rejected_in_review_is_left_out(read):
    rejected = annotation(brush("a", HEAD), updated_at="2") | {"last_action": "rejected"}
    (image,) = read(1, lambda _: [annotation(brush("a", DISC)), rejected])
    assert [truth.mask.area for truth in image.marks(SIZE).objects] == [DISC.area]
    assert list(read(1, lambda _: [rejected])) == []


@pytest.mark.parametrize(
    "change",
    [
        lambda region, number: region | {"id": number},
        lambda region, _: region | {"id": None},
        lambda region, _: {key: value for key, value in region.items() if key != "id"},
        lambda region, _: region | {"original_width": 0, "original_height": 0},
        lambda region, _: region | {"type": "labels", "value": region["value"] | {"labels": ["Cat"]}},
        lambda region, _: region | {"type": "magicwand", "value": region["value"] | {"labels": ["Cat"]}},
    ],
    ids=["integer IDs", "null IDs", "no IDs", "size 0", "labels alone", "magic wand"],
)
def test_imported_regions_are_read_as_the_editor_shows_them(read, change):
    regions = [change(brush(str(number), mask), number) for number, mask in enumerate((DISC, HEAD), start=1)]
    (image,) = read(1, lambda _: [annotation(*regions)])
    assert [(it.mask.area, it.label) for it in image.marks(SIZE).objects] == [(DISC.area, "Cat"), (HEAD.area, "Cat")]


@pytest.mark.parametrize(
    ("region", "cause"),
    [
        (entry("a", "ellipselabels", "oval", {"x": 9, "y": 9, "radiusX": 5, "radiusY": 5}), "The ellipse 'a'"),
        (entry("a", "vectorlabels", "path", {"vertices": []}), "The vector 'a'"),
        (brush("a", DISC, original_width="wide"), "invalid original_width"),
    ],
    ids=["ellipse", "vector", "invalid size"],
)
def test_a_region_that_cannot_be_read_is_listed_with_the_cause(read, region, cause):
    skips = []
    assert list(read(1, lambda _: [annotation(region)], lambda *skip: skips.append(skip))) == []
    assert [(task, cause in text) for task, text in skips] == [(1, True)]


def test_polygon_points_in_pixels_are_refused(read):
    polygon = entry("a", "polygonlabels", "p", {"points": [[60, 60], [200, 60], [200, 200]], "polygonlabels": ["Cat"]})
    (image,) = read(1, lambda _: [annotation(polygon)])
    with pytest.raises(InputError, match=r"coordinate 200\. Points must be in percent"):
        image.marks(SIZE)


def test_rough_strokes_are_not_masks_to_fine_tune_on(read):
    assert list(read(1, lambda _: [annotation(brush("a", DISC, from_name="rough"))])) == []


@pytest.mark.slow
def test_10_000_tasks_are_read_in_bounded_memory_and_the_best_are_kept(read):
    by_hand, proposed = brush("a", disc(50, 50, 20)), brush("a", disc(50, 50, 20), origin="prediction")
    images = read(10_000, lambda it: [annotation(by_hand if it <= 3 else proposed, updated_at=f"{it:05}")])
    tracemalloc.start()
    chosen = choose_images(images, Ledger())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [image.source.task for image in chosen] == [1, 2, 3, *range(9876, 10_001)]
    assert peak < 5 * 2**20
