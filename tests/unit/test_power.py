"""A run that cannot reach the required p-value is refused before it trains."""

import re
from contextlib import nullcontext

import pytest

from clickmask.errors import InputError
from clickmask.images.likeness import thumbnail_of
from clickmask.training.gate import weigh
from clickmask.training.holdout import Ledger, SeenImage
from clickmask.training.power import check_power
from tests.support.pictures import fried_egg

IMAGES = [
    SeenImage(digest=str(seed), source_key=str(seed), thumbnail=thumbnail_of(fried_egg(seed)[0])) for seed in range(40)
]


def get_held_out(ledger, image_count):
    return [IMAGES[index].digest for index in ledger.split(IMAGES[:image_count]).held_out]


def can_promote(ledger, held_out, comparison_count):
    """Whether the gate passes a candidate that wins on every image."""
    ones = [1] * len(held_out)
    return weigh("IoU", ones, ones, ledger.allowed_risk(held_out) / comparison_count).is_better


@pytest.mark.parametrize("comparison_count", [1, 2])
@pytest.mark.parametrize("loss_count", range(6))
@pytest.mark.parametrize("image_count", [12, 27])
def test_only_a_hopeless_run_is_refused(image_count, loss_count, comparison_count):
    held_out = get_held_out(ledger := Ledger(), image_count)
    ledger.lost_on = [held_out] * loss_count
    with nullcontext() if can_promote(ledger, held_out, comparison_count) else pytest.raises(InputError):
        check_power(ledger, held_out, image_count, comparison_count)


@pytest.mark.parametrize(
    ("image_count", "loss_count", "comparison_count", "expected_count"),
    [(12, 3, 1, 15), (26, 3, 1, 1), (12, 2, 2, 15), (20, 6, 1, 10)],
)
def test_the_stated_image_count_is_the_least_that_suffices(image_count, loss_count, comparison_count, expected_count):
    held_out = get_held_out(ledger := Ledger(), image_count)
    ledger.lost_on = [held_out] * loss_count
    with pytest.raises(InputError, match=re.escape(f"annotate {expected_count} more.")):
        check_power(ledger, held_out, image_count, comparison_count)
    for added_count, expected in ((expected_count - 1, False), (expected_count, True)):
        assert can_promote(ledger, get_held_out(ledger, image_count + added_count), comparison_count) == expected
