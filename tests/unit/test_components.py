import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from clickmask.geometry import Mask, islands_of
from clickmask.prompts import Point
from clickmask.segmentation.components import find_deepest_point, subtract_without_remnants
from tests.support.pictures import SIZE, block, disc


def create_blobs(seed):
    return Mask.from_bits(cv2.resize(np.random.default_rng(seed).normal(size=(6, 8)), SIZE) > 0.2)


@given(st.integers(0, 1000), st.integers(1001, 2000))
def test_mask_operators_match_those_of_arrays(seed, other_seed):
    first, second = create_blobs(seed), create_blobs(other_seed)
    first_bits, second_bits = first.within(SIZE.window), second.within(SIZE.window)
    assert ((first | second).within(SIZE.window) == first_bits | second_bits).all()
    assert ((first & second).within(SIZE.window) == first_bits & second_bits).all()
    assert ((first - second).within(SIZE.window) == first_bits & ~second_bits).all()


@given(st.integers(0, 1000), st.integers(1001, 2000))
def test_a_subtraction_keeps_its_anchor_and_adds_no_pixel_and_no_component(seed, other_seed):
    mask, removed = create_blobs(seed), create_blobs(other_seed)
    anchor = find_deepest_point(mask - removed)
    rest = subtract_without_remnants(mask, removed, [anchor], sliver_radius=1)
    assert (rest.contains(anchor.x, anchor.y), rest.overlap(removed), (rest - mask).area) == (True, 0, 0)
    assert len(islands_of(rest)) <= len(islands_of(mask))


def test_the_rim_around_a_neighbor_and_the_object_beyond_it_are_removed():
    clicked, neighbor, beyond = block(10, 30, 50, 70), block(50, 31, 90, 69), block(90, 30, 150, 70)
    separate_part = disc(200, 200, 10)
    mask = clicked | neighbor.dilate(1) | beyond | separate_part
    assert subtract_without_remnants(mask, neighbor, [Point(30, 50)], 1).iou(clicked | separate_part) > 0.99
