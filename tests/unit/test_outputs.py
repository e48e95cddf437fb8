import cv2
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from clickmask.geometry import Mask, Size, islands_of
from clickmask.labelstudio.config import parse_config
from clickmask.labelstudio.polygons import TOLERANCE_PIXELS, mask_to_polygon, polygon_to_mask
from clickmask.labelstudio.regions import read_regions
from clickmask.labelstudio.results import Canvas, rewrite_mask, write_mask
from tests.support.pictures import DISC, SIZE, block, disc, ring, union
from tests.support.requests import IMAGE, brush, control, entry, touch, view

RING_AND_ISLANDS = union(ring(100, 120, 80, 30), disc(250, 60, 25), block(240, 200, 320, 240))


def written(mask, tag):
    target = parse_config(view(IMAGE, control(tag, "out"))).target("image", ["Cat"])
    return write_mask(mask, 0.5, {}, target, Canvas("image", None, SIZE))


@pytest.mark.parametrize(("tag", "iou"), [("BrushLabels", 1), ("BitmaskLabels", 1), ("PolygonLabels", 0.97)])
def test_a_hole_and_islands_are_read_back_as_one_region(tag, iou):
    (region,) = read_regions(written(RING_AND_ISLANDS, tag))
    mask = region.mask(SIZE)
    assert (region.labels, mask.iou(RING_AND_ISLANDS) >= iou) == (("Cat",), True)
    assert (mask.contains(100, 120), len(islands_of(mask))) == (False, 3)


@pytest.mark.parametrize(
    ("mask", "max_vertex_count"), [(disc(50, 50, 7), 12), (disc(50, 50, 15), 14), (DISC, 26), (block(5, 5, 200, 90), 5)]
)
def test_a_polygon_has_few_vertices(mask, max_vertex_count):
    polygon = mask_to_polygon(mask)
    assert len(polygon) <= max_vertex_count
    assert polygon_to_mask(polygon, SIZE).iou(mask) > 0.94


def test_an_unchanged_polygon_keeps_its_vertices():
    points = [[10.1, 10.2], [30, 10.3], [50.4, 10.2], [40, 60.5]]
    (region,) = read_regions([entry("drawn", "polygonlabels", "out", {"points": points, "closed": True})])
    assert rewrite_mask(region, region.mask(SIZE), 1, {"prompts": []}, SIZE)[0]["value"]["points"] == points


def test_the_tight_box():
    (region,) = read_regions(written(DISC, "RectangleLabels"))
    assert list(vars(region.prompt(SIZE)).values()) == pytest.approx(list(DISC.window), abs=1e-3)


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12)))
def test_a_tiny_mask_survives_as_a_polygon(bits):
    size, mask = Size(*bits.shape[::-1]), Mask.from_bits(bits)
    assume(not mask.is_empty)
    polygon = mask_to_polygon(mask)
    assert (len(polygon) >= 3, (polygon >= 0).all(), (polygon <= size).all()) == (True, True, True)
    traced = polygon_to_mask(polygon, size)
    assert ((traced - mask.dilate(1)).area, (mask - traced.dilate(1)).area) == (0, 0)


@given(st.integers(0, 1000))
def test_polygons_keep_their_tolerance(seed):
    noise = cv2.resize(np.random.default_rng(seed).normal(size=(6, 8)), SIZE, interpolation=cv2.INTER_CUBIC)
    mask = Mask.from_bits(noise > 0.3)
    traced = polygon_to_mask(mask_to_polygon(mask), SIZE)
    wrong = traced.within(SIZE.window) != mask.within(SIZE.window)
    for side in (noise > 0.3, noise <= 0.3):
        from_outline = cv2.distanceTransform(side.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) - 0.5
        assert (from_outline[1:-1, 1:-1][wrong[1:-1, 1:-1]] <= TOLERANCE_PIXELS).all()


def test_hand_strokes_in_a_draft_are_painted_over_its_rle_and_not_sent_back():
    edited = brush("edited", DISC)
    edited["value"]["touches"] = [touch("add", 20, (200, 50), (400, 50)), touch("eraser", 40, (80, 110))]
    (region,) = read_regions([edited])
    expected = union(ring(80, 110, 45, 20), disc(200, 50, 10), block(200, 40, 320, 60))
    assert region.mask(SIZE).iou(expected) == 1
    assert "touches" not in rewrite_mask(region, DISC, 1, {"prompts": []}, SIZE)[0]["value"]
