"""Edits of an existing mask, with real weights."""

import pytest
from PIL import Image
from skimage import data

from clickmask.geometry import NO_MASK, islands_of
from clickmask.prompts import Point
from clickmask.segmentation.editing import edit_mask, infer_hand_edits
from clickmask.segmentation.scene import LocalScene
from clickmask.segmentation.segmenter import Segmenter
from tests.support.pictures import RED, SIZE, block, disc, paint

pytestmark = pytest.mark.slow

ON_FACE, NOT_NECK = Point(225, 120), Point(225, 178, positive=False)
HAIR = block(165, 40, 290, 78) | block(160, 60, 185, 120) | block(270, 60, 295, 120)
FACE, NECK = block(195, 90, 260, 150), block(205, 179, 245, 184)


@pytest.fixture(scope="module")
def segmenter(decoder):
    return Segmenter(decoder).within([])


@pytest.fixture(scope="module")
def astronaut(encoder):
    return LocalScene(Image.fromarray(data.astronaut()), encoder)


@pytest.mark.parametrize("has_strokes", [True, False], ids=["in a draft", "after a submit"])
def test_trimming_the_neck_keeps_the_face_and_the_brushed_hair(segmenter, astronaut, has_strokes):
    mask = segmenter.segment(astronaut, [ON_FACE]).mask | HAIR
    hand_edits = HAIR if has_strokes else infer_hand_edits(segmenter, astronaut, mask, [ON_FACE])
    trimmed = edit_mask(segmenter, astronaut, mask, [NOT_NECK], hand_edits).mask
    assert trimmed.overlap(NECK) < 0.1 * NECK.area
    assert (trimmed.overlap(HAIR), trimmed.overlap(FACE) > 0.95 * FACE.area) == (HAIR.area, True)
    assert ((trimmed - mask).area, len(islands_of(trimmed))) == (0, 1)


def test_a_click_on_a_stroke_removes_it(segmenter, astronaut):
    face, stroke = segmenter.segment(astronaut, [ON_FACE]).mask, block(250, 125, 340, 140)
    edit = edit_mask(segmenter, astronaut, face | stroke, [Point(315, 132, positive=False)], stroke - face)
    assert edit.mask.iou(face) > 0.97


def test_a_click_at_the_edge_of_a_tail_removes_the_tail(segmenter, encoder):
    body, tail = disc(120, 120, 70), block(185, 112, 300, 128)
    scene = LocalScene(paint(SIZE, (body | tail, RED)), encoder)
    trimmed = edit_mask(segmenter, scene, body | tail, [Point(250.5, 113.5, positive=False)], NO_MASK).mask
    assert trimmed.overlap(tail - body) < 0.15 * tail.area
    assert trimmed.overlap(body) > 0.99 * body.area
