import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickmask.geometry import NO_MASK, Mask
from clickmask.models.family import GRID
from clickmask.prompts import Box
from clickmask.segmentation.simulation import Truth
from clickmask.training.lessons import Target
from tests.support.pictures import disc


def target_of(mask, ignored=NO_MASK, label=None):
    shown = mask.within(GRID)
    return Target(Truth(Mask.from_bits(shown), label, ignored), shown * np.uint8(255), Box(*mask.window))


@pytest.mark.parametrize("looseness", [-0.25, 0, 0.25])
def test_a_redrawn_disc_changes_its_radius_by_the_share_asked_for(looseness):
    redrawn = target_of(disc(100, 120, 20)).redrawn(looseness)
    assert redrawn.truth.iou(disc(100, 120, 20 * (1 + looseness))) > 0.93


@given(st.integers(0, 255), st.integers(0, 255), st.floats(1, 24), st.floats(-0.45, 0.45))
def test_a_redrawn_object_only_grows_or_only_shrinks_and_never_vanishes(x, y, radius, looseness):
    target = target_of(disc(x, y, radius))
    redrawn = target.redrawn(looseness)
    before, after = target.truth.mask, redrawn.truth.mask
    assert before.overlap(after) == (before if looseness > 0 else after).area > 0
    assert (after.within(GRID) == (redrawn.coverage > 127)).all()


def test_a_redrawn_object_keeps_to_the_edge_of_the_view_and_out_of_what_is_ignored():
    assert target_of(disc(0, 100, 20)).redrawn(-0.25).truth.mask.contains(0, 100)
    ignored = disc(125, 100, 4)
    assert target_of(disc(100, 100, 20)).redrawn(0.25).truth.mask.overlap(ignored) > 0
    assert target_of(disc(100, 100, 20), ignored).redrawn(0.25).truth.mask.overlap(ignored) == 0


@pytest.mark.parametrize(
    ("mask", "label", "is_nested"),
    [
        (disc(105, 100, 5), "Yolk", True),
        (disc(100, 100, 60), "Plate", True),
        (disc(105, 100, 5), "Egg", False),
        (disc(136, 100, 20), "Bacon", False),
    ],
    ids=["within", "around", "same label", "brushed over its edge"],
)
def test_objects_are_nested_if_one_is_mostly_within_another_of_a_different_label(mask, label, is_nested):
    egg, other = target_of(disc(100, 100, 20), label="Egg"), target_of(mask, label=label)
    assert egg.is_nested_with(other) == other.is_nested_with(egg) == is_nested
