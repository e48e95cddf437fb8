"""What the segmenter promises, with real weights."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from skimage import data

from clickmask.geometry import Mask, Size
from clickmask.prompts import Box, Point
from clickmask.segmentation.scene import LocalScene
from clickmask.segmentation.segmenter import Segmenter
from tests.support.pictures import BODY, DISC, FIGURE, RED, SCENE, disc

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def segmenter(decoder):
    return Segmenter(decoder)


@pytest.fixture(scope="module")
def scene(encoder):
    return LocalScene(SCENE, encoder)


@pytest.fixture(scope="module")
def photo(encoder):
    # Too small for zoom, so that any click needs the one embedding.
    return LocalScene(Image.fromarray(data.coffee()).resize((180, 120)), encoder)


@settings(max_examples=12)
@given(
    st.lists(
        st.tuples(st.integers(0, 179), st.integers(0, 119), st.booleans()),
        min_size=2,
        max_size=8,
        unique_by=lambda it: it[:2],
    )
)
def test_every_click_is_obeyed_and_later_ones_go_one_way(segmenter, photo, spots):
    clicks = [Point(x + 0.5, y + 0.5, positive or not index) for index, (x, y, positive) in enumerate(spots)]
    for count in range(1, len(clicks) + 1):
        mask = segmenter.segment(photo, clicks[:count]).mask
        assert [mask.contains(it.x, it.y) for it in clicks[:count]] == [it.positive for it in clicks[:count]]
        if count > 2:
            before = segmenter.segment(photo, clicks[: count - 1]).mask
            smaller, larger = (before, mask) if clicks[count - 1].positive else (mask, before)
            with_play = cv2.dilate(larger.within(photo.size.window).view(np.uint8), np.ones((5, 5))) > 0
            assert smaller.overlap(Mask.from_bits(with_play)) >= 0.95 * smaller.area - 4  # Specks may go too.


def test_opposite_clicks_on_neighbouring_pixels_are_both_obeyed(segmenter, scene):
    mask = segmenter.segment(scene, [Point(80.5, 110.5), Point(81.5, 110.5, positive=False)]).mask
    assert (mask.contains(80, 110), mask.contains(81, 110)) == (True, False)


@pytest.mark.parametrize("spot", [(90, 40), (60, 85), (20, 20), (150, 100), (118, 70)])
def test_there_are_no_specks_or_pinholes(segmenter, photo, spot):
    mask = segmenter.segment(photo, [Point(*spot)]).mask
    padded = np.pad(mask.bits, 1)
    for bits, outside in ((padded, 1), (~padded, 2)):
        areas = cv2.connectedComponentsWithStats(bits.view(np.uint8), connectivity=4)[2][outside:, cv2.CC_STAT_AREA]
        assert (areas >= 0.015 * mask.area).all()


def test_a_late_correction_leaves_the_rest_alone(segmenter, scene):
    clicks = [Point(230, 160), Point(230, 70), Point(200, 120)]
    before = segmenter.segment(scene, clicks).mask
    after = segmenter.segment(scene, [*clicks, Point(266, 54, positive=False)]).mask
    assert before.iou(FIGURE) > 0.95
    assert after.overlap(BODY) >= 0.98 * before.overlap(BODY)


def test_a_forgotten_history_gives_the_same_mask(decoder, segmenter, scene):
    clicks = [Box(185, 45, 275, 195), Point(230, 70, positive=False), Point(200, 120)]
    for count in (1, 2, 3):
        step_by_step = segmenter.segment(scene, clicks[:count])
    assert Segmenter(decoder).segment(scene, clicks).mask.iou(step_by_step.mask) == 1


def test_a_large_object_never_pays_for_zoom(segmenter, encoder, scene):
    before = set(scene.embedded) | {scene.size.window}
    assert segmenter.segment(scene, [Point(80, 110), Point(90, 120), Point(20, 20, False)]).mask.iou(DISC) > 0.9
    assert scene.embedded == before


def test_20_pixels_in_a_4k_photo_are_right_at_once_and_neighbours_share_the_crop(segmenter, encoder):
    size, objects = Size(3840, 2160), [disc(2900, 2120, 10), disc(2870, 2090, 10)]
    pixels = np.array(Image.fromarray(data.rocket()).resize(size))
    for mask in objects:
        pixels[mask.window.slices][mask.bits] = RED
    scene = LocalScene(Image.fromarray(pixels), encoder)

    assert segmenter.segment(scene, [Point(2900, 2120)]).mask.iou(objects[0]) > 0.85
    assert segmenter.segment(scene, [Box(2857, 2077, 2883, 2103)]).mask.iou(objects[1]) > 0.85
    assert len(scene.embedded) == 2


def test_a_blank_image_is_not_an_object(segmenter, encoder):
    scene = LocalScene(Image.new("RGB", (180, 120)), encoder)
    for spot in [(90, 60), (5, 5)]:
        assert 0 < segmenter.segment(scene, [Point(*spot)]).mask.area < 0.01 * 180 * 120
