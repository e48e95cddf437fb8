"""Three ways to simulate a labeler during training. Everything here is in logit cells."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from clickmask.geometry import NO_MASK, Bits, Mask, Window
from clickmask.prompts import Box, Point, Prompt
from clickmask.segmentation.simulation import Truth, next_click
from clickmask.training import losses
from clickmask.training.options import RecipeName

_BOX_NOISE, _MAX_BOX_NOISE_CELLS = 0.1, 5


class Recipe(ABC):
    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng

    @abstractmethod
    def rounds(self, progress: float) -> int:
        """How many times an object is decoded. `progress` runs from 0 to 1 over the training."""

    @abstractmethod
    def clicks(self, truth: Truth, mask: Mask, earlier: Sequence[Prompt]) -> list[Point]:
        """What to add, given the last round's mask."""

    @abstractmethod
    def loss(self, logits: Tensor, wanted: Tensor, counted: Tensor) -> Tensor: ...

    def box(self, tight: Box) -> Box:
        """Tight, or jittered as for SAM. Every recipe has boxes, so that they do not get worse."""
        corners = np.array([tight.left, tight.top, tight.right, tight.bottom])
        spread = np.minimum(_BOX_NOISE * np.tile(corners[2:] - corners[:2], 2), _MAX_BOX_NOISE_CELLS)
        return Box(*self._rng.normal(corners, spread * max(0, self._rng.uniform(-1, 1))).tolist())


class Sam(Recipe):
    """A point anywhere in the object, then anywhere in the error. Some rounds add none."""

    def rounds(self, progress: float) -> int:
        return int(self._rng.integers(2, 8))

    def clicks(self, truth: Truth, mask: Mask, earlier: Sequence[Prompt]) -> list[Point]:
        window, _, missing, excess = _compare(truth, mask)
        wrong = np.argwhere(missing | excess)
        if not len(wrong) or (earlier and self._rng.random() < 0.2):
            return []
        row, column = wrong[self._rng.integers(len(wrong))].tolist()
        return [_point(window, row, column, bool(missing[row, column]))]

    def loss(self, logits: Tensor, wanted: Tensor, counted: Tensor) -> Tensor:
        return losses.focal_and_dice(logits, wanted, counted)


class Ritm(Recipe):
    """Clicks in the inner half of the largest error."""

    def rounds(self, progress: float) -> int:
        return int(self._rng.integers(2, 7))

    def clicks(self, truth: Truth, mask: Mask, earlier: Sequence[Prompt]) -> list[Point]:
        return list(filter(None, [next_click(truth, mask, earlier, self._rng)]))

    def loss(self, logits: Tensor, wanted: Tensor, counted: Tensor) -> Tensor:
        return losses.normalised_focal(logits, wanted, counted)


class ClickSam(Recipe):
    """First one central click. In the second stage, clicks follow over what is right, missing and too much."""

    def rounds(self, progress: float) -> int:
        return 1 if progress < 1 / 3 else 2

    def clicks(self, truth: Truth, mask: Mask, earlier: Sequence[Prompt]) -> list[Point]:
        if not earlier:
            return list(filter(None, [next_click(truth, NO_MASK, [])]))
        window, right, missing, excess = _compare(truth, mask)
        return [
            _point(window, row, column, region is not excess)
            for region in (right, missing, excess)
            for row, column in self._voronoi_centres(region, min(5, round(8 * region.sum() / truth.mask.area + 0.4)))
        ]

    def loss(self, logits: Tensor, wanted: Tensor, counted: Tensor) -> Tensor:
        return losses.entropy_and_dice(logits, wanted, counted)

    def _voronoi_centres(self, region: Bits, count: int) -> list[tuple[int, int]]:
        """Lloyd's iteration, with each centre kept inside the region."""
        spots = self._rng.permutation(np.argwhere(region))[:500]
        centres = spots[:count]
        for _ in range(5 if len(centres) else 0):
            nearest = ((spots[:, None] - centres) ** 2).sum(axis=-1).argmin(axis=1)
            cells = (spots[nearest == index] for index in range(len(centres)))
            centres = np.array([cell[((cell - cell.mean(axis=0)) ** 2).sum(axis=1).argmin()] for cell in cells])
        return [(row, column) for row, column in centres.tolist()]


RECIPES: dict[RecipeName, type[Recipe]] = {
    RecipeName.SAM: Sam,
    RecipeName.RITM: Ritm,
    RecipeName.CLICKSAM: ClickSam,
}


def _compare(truth: Truth, mask: Mask) -> tuple[Window, Bits, Bits, Bits]:
    window = truth.mask.window | mask.window
    wanted, given = truth.mask.within(window), mask.within(window)
    return window, wanted & given, wanted & ~given, given & ~wanted & ~truth.ignored.within(window)


def _point(window: Window, row: int, column: int, positive: bool) -> Point:
    return Point(window.left + column + 0.5, window.top + row + 0.5, positive)
