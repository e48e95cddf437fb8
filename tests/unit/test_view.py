import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from clickmask.geometry import Window
from clickmask.models.family import Family
from clickmask.prompts import Point
from clickmask.segmentation import shaping
from clickmask.segmentation.view import View


@given(st.integers(1, 900), st.integers(1, 900), st.integers(0, 1000), st.floats(-3, 3))
def test_a_mask_is_the_sign_of_bilinear_upsampling(width, height, seed, bias):
    coarse = torch.randn(1, 1, 9, 9, generator=torch.Generator().manual_seed(seed)) + bias
    logits = F.interpolate(coarse, (256, 256), mode="bicubic")
    expected = F.interpolate(logits, (height, width), mode="bilinear")[0, 0].numpy()

    crop = Window(7, 11, 7 + width, 11 + height)
    bits = View(crop, Family.SAM2).to_mask(logits[0, 0].numpy()).within(crop)
    assert (bits == (expected > 0))[np.abs(expected) > 1e-4].all()


def test_sams_padding_is_not_part_of_the_image():
    logits = np.full((256, 256), -1, np.float32)
    logits[64:] = 1
    assert View(Window(0, 0, 800, 400), Family.SAM).to_mask(logits).window == (0, 200, 800, 400)


@pytest.mark.parametrize(("side", "growth"), [(128, 3), (1024, 0)])
def test_a_negative_click_adds_only_the_outlines_play_and_none_where_cells_are_coarser(side, growth):
    view, middle = View(Window(0, 0, side, side), Family.SAM2), side / 2
    before = 20 - view.squared_distances(Point(middle, middle)) ** 0.5
    after = shaping.confine(before + 20, before, Point(middle + 19, middle, positive=False), 1, view)
    assert view.to_mask(after).window.width - view.to_mask(before).window.width == pytest.approx(growth, abs=1)
