"""Windows and masks, in pixels of the image as displayed. x runs right and y down from the top left."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

type Bits = NDArray[np.bool_]
type Floats = NDArray[np.float32]
type Integers = NDArray[np.int64]
type Pixels = NDArray[np.uint8]


class Size(NamedTuple):
    width: int
    height: int

    @property
    def window(self) -> Window:
        return Window(0, 0, self.width, self.height)

    def __str__(self) -> str:
        return f"{self.width}×{self.height}"


class Window(NamedTuple):
    """A rectangle of whole pixels; `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def size(self) -> Size:
        return Size(self.width, self.height)

    @property
    def centre(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    @property
    def is_empty(self) -> bool:
        return self.width <= 0 or self.height <= 0

    @property
    def slices(self) -> tuple[slice, slice]:
        """Indexes this window in a (height, width, ...) array."""
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def contains(self, x: float, y: float) -> bool:
        return self.left <= x < self.right and self.top <= y < self.bottom

    def grown(self, margin: int) -> Window:
        return Window(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def moved(self, dx: int, dy: int) -> Window:
        return Window(self.left + dx, self.top + dy, self.right + dx, self.bottom + dy)

    def relative_to(self, outer: Window) -> Window:
        return self.moved(-outer.left, -outer.top)

    def __and__(self, other: Window) -> Window:
        shared = Window(*map(max, self[:2], other[:2], strict=True), *map(min, self[2:], other[2:], strict=True))
        return NO_WINDOW if shared.is_empty else shared

    def __or__(self, other: Window) -> Window:
        if self.is_empty or other.is_empty:
            return other if self.is_empty else self
        return Window(*map(min, self[:2], other[:2], strict=True), *map(max, self[2:], other[2:], strict=True))


NO_WINDOW = Window(0, 0, 0, 0)


def bounds_of(bits: Bits) -> Window:
    """The smallest window around the set pixels."""
    if not bits.size:
        return NO_WINDOW
    left, top, width, height = cv2.boundingRect(np.ascontiguousarray(bits).view(np.uint8))
    return Window(left, top, left + width, top + height)


def framed(bits: Bits) -> Bits:
    """With one unset pixel all around."""
    return cv2.copyMakeBorder(bits.view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=(0,)).view(np.bool_)


def ranges(starts: Integers | int, counts: Integers) -> Integers:
    """So many numbers upwards from each start, end to end."""
    return np.arange(counts.sum()) + np.repeat(starts + counts - np.cumsum(counts), counts)


class Runs(NamedTuple):
    """Stretches of set pixels, in reading order."""

    rows: Integers
    spans: Integers  # (runs, 2): the first column, and the one after the last.


@dataclass(frozen=True, eq=False)
class Mask:
    """An object's pixels. Only its bounding window is held, so a small object in a huge image is cheap."""

    window: Window
    bits: Bits

    @classmethod
    def from_bits(cls, bits: Bits, left: int = 0, top: int = 0) -> Mask:
        """Takes a (height, width) array whose first pixel lies at (`left`, `top`) in the image."""
        bounds = bounds_of(bits)
        return NO_MASK if bounds.is_empty else cls(bounds.moved(left, top), bits[bounds.slices].copy())

    @staticmethod
    def from_runs(rows: Integers, spans: Integers) -> Mask:
        has_pixels = spans[:, 0] < spans[:, 1]
        return _RunMask(Runs(rows[has_pixels], spans[has_pixels])) if has_pixels.any() else NO_MASK

    @property
    def runs(self) -> Runs:
        changes = np.diff(self.bits, axis=1, prepend=False, append=False)
        rows, columns = np.divmod(np.flatnonzero(changes), self.window.width + 1)
        return Runs(rows[::2] + self.window.top, columns.reshape(-1, 2) + self.window.left)

    @property
    def is_empty(self) -> bool:
        return self.window.is_empty

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.bits))

    def contains(self, x: float, y: float) -> bool:
        inside = self.window.contains(x, y)
        return inside and bool(self.bits[int(y) - self.window.top, int(x) - self.window.left])

    def within(self, window: Window) -> Bits:
        """A new array that covers exactly `window`."""
        bits = np.zeros((window.height, window.width), np.bool_)
        if not (shared := window & self.window).is_empty:
            bits[shared.relative_to(window).slices] = self.bits[shared.relative_to(self.window).slices]
        return bits

    def overlap(self, other: Mask) -> int:
        if (shared := self.window & other.window).is_empty:
            return 0
        return int(np.count_nonzero(self.within(shared) & other.within(shared)))

    def iou(self, other: Mask) -> float:
        overlap = self.overlap(other)
        union = self.area + other.area - overlap
        return overlap / union if union else 1.0

    def __or__(self, other: Mask) -> Mask:
        return union_of([self, other])

    def __and__(self, other: Mask) -> Mask:
        shared = self.window & other.window
        return Mask.from_bits(self.within(shared) & other.within(shared), *shared[:2])

    def __sub__(self, other: Mask) -> Mask:
        if (self.window & other.window).is_empty:
            return self
        return Mask.from_bits(self.bits & ~other.within(self.window), *self.window[:2])

    def dilate(self, radius: int) -> Mask:
        """Return the mask grown by a square of `radius` pixels, which may reach past the image's edges."""
        if self.is_empty:
            return self
        window, kernel = self.window.grown(radius), np.ones((2 * radius + 1,) * 2, np.uint8)
        return Mask(window, cv2.dilate(self.within(window).view(np.uint8), kernel) > 0)

    @cached_property
    def fingerprint(self) -> tuple[Window, int]:
        """A hashable value that is equal for equal masks."""
        return self.window, hash(np.packbits(self.bits).tobytes())


class _RunMask(Mask):
    """Makes its pixels only if they are asked for, which most clicks never do."""

    def __init__(self, runs: Runs) -> None:
        self._runs = rows, spans = runs
        object.__setattr__(self, "window", Window(int(spans.min()), int(rows[0]), int(spans.max()), int(rows[-1]) + 1))

    @cached_property
    def bits(self) -> Bits:
        (rows, spans), window = self._runs, self.window
        edges = (rows[:, None] - window.top) * window.width + spans - window.left
        lengths = np.diff(edges.ravel(), prepend=0, append=window.width * window.height)
        return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(window.height, window.width)

    @property
    def runs(self) -> Runs:
        return self._runs

    @property
    def area(self) -> int:
        return int(np.diff(self._runs.spans).sum())

    def contains(self, x: float, y: float) -> bool:
        first, after = self._runs.spans[self._runs.rows == y // 1].T
        return bool(((first <= x) & (x < after)).any())


NO_MASK = Mask(NO_WINDOW, np.zeros((0, 0), np.bool_))


def union_of(masks: Sequence[Mask]) -> Mask:
    window = reduce(or_, (mask.window for mask in masks), NO_WINDOW)
    bits = np.zeros((window.height, window.width), np.bool_)
    for mask in masks:
        if not mask.is_empty:
            bits[mask.window.relative_to(window).slices] |= mask.bits
    return Mask(window, bits)


def islands_of(mask: Mask) -> list[Mask]:
    """Largest first."""
    if mask.is_empty:
        return []
    _, numbers, stats, _ = cv2.connectedComponentsWithStats(mask.bits.view(np.uint8))
    islands = []
    for number in 1 + np.argsort(-stats[1:, cv2.CC_STAT_AREA], kind="stable"):
        left, top, width, height = stats[number, :4].tolist()
        window = Window(left, top, left + width, top + height)
        islands.append(Mask(window.moved(*mask.window[:2]), numbers[window.slices] == number))
    return islands
