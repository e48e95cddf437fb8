"""Losses for each mask of a batch. `wanted` is in 0..1, and `counted` leaves ignored cells out."""

import torch.nn.functional as F
from torch import Tensor

_GRID = (-2, -1)


def focal_and_dice(logits: Tensor, wanted: Tensor, counted: Tensor) -> Tensor:
    """SAM's: 20 to 1."""
    entropy, focus = _entropy_and_focus(logits, wanted, counted)
    return 20 * (focus * entropy).mean(_GRID) + _dice(logits, wanted, counted)


def normalised_focal(logits: Tensor, wanted: Tensor, counted: Tensor) -> Tensor:
    """RITM's: the focal weights sum to one, so the gradient does not fade as the mask improves."""
    entropy, focus = _entropy_and_focus(logits, wanted, counted)
    return (focus * entropy).sum(_GRID) / (focus.sum(_GRID).detach() + 1)


def entropy_and_dice(logits: Tensor, wanted: Tensor, counted: Tensor) -> Tensor:
    return _entropy_and_focus(logits, wanted, counted)[0].mean(_GRID) + _dice(logits, wanted, counted)


def _entropy_and_focus(logits: Tensor, wanted: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
    entropy = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    return entropy * counted, (logits.sigmoid() - wanted) ** 2 * counted


def _dice(logits: Tensor, wanted: Tensor, counted: Tensor) -> Tensor:
    given = logits.sigmoid() * counted
    dice: Tensor = 1 - (2 * (given * wanted).sum(_GRID) + 1) / ((given + wanted).sum(_GRID) + 1)
    return dice
