"""A simulated labeler, who clicks where the mask is most wrong."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from clickmask.geometry import NO_MASK, Bits, Floats, Mask, framed
from clickmask.prompts import Point, Prompt


@dataclass(frozen=True)
class Truth:
    """An object. Pixels in `ignored` are neither clicked nor scored."""

    mask: Mask
    label: str | None = None
    ignored: Mask = NO_MASK
    weight: float = 1  # As evidence: less than 1 if a model drew it.
    prompts: tuple[Prompt, ...] = ()  # Those that a labeler really gave.

    def iou(self, mask: Mask) -> float:
        overlap = self.mask.overlap(mask)
        return overlap / (self.mask.area + mask.area - mask.overlap(self.ignored) - overlap)


def depth(bits: Bits) -> Floats:
    """Each set pixel's distance from the nearest that is unset or outside."""
    return distances(framed(bits))[1:-1, 1:-1]


def distances(bits: Bits) -> Floats:
    """Each set pixel's distance from the nearest that is unset."""
    # Intel's version rounds by where the array lies in memory, so ties would fall differently from run to run.
    cv2.ipp.setUseIPP(False)  # For this thread.
    found = cv2.distanceTransform(bits.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    cv2.ipp.setUseIPP(True)
    return np.asarray(found, np.float32)


def next_click(
    truth: Truth, mask: Mask, earlier: Sequence[Prompt], sloppy: np.random.Generator | None = None
) -> Point | None:
    """The deepest point of the error, as in the literature, or with `sloppy` any at least half as deep."""
    window = truth.mask.window | mask.window
    wanted, given = truth.mask.within(window), mask.within(window)
    missing, excess = depth(wanted & ~given), depth(given & ~wanted & ~truth.ignored.within(window))
    for point in earlier:
        if isinstance(point, Point) and window.contains(point.x, point.y):
            missing[point.window.relative_to(window).slices] = 0
            excess[point.window.relative_to(window).slices] = 0
    positive = bool(missing.max() > excess.max())
    depths = missing if positive else excess
    if not depths.any():
        return None
    index = sloppy.choice(np.flatnonzero(depths > depths.max() / 2)) if sloppy else depths.argmax()
    y, x = divmod(int(index), window.width)
    return Point(window.left + x + 0.5, window.top + y + 0.5, positive)


def simulate(
    segment: Callable[[Sequence[Prompt]], Mask], truth: Truth, sloppy: np.random.Generator | None = None
) -> Iterator[tuple[list[Point], Mask]]:
    """The clicks so far and their mask, for as long as anything is wrong."""
    clicks: list[Point] = []
    mask = NO_MASK
    while click := next_click(truth, mask, clicks, sloppy):
        clicks = [*clicks, click]
        mask = segment(clicks)
        yield clicks, mask
