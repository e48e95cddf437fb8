"""Operations on a mask's connected components, at the image's resolution."""

from collections.abc import Sequence

import cv2
import numpy as np

from clickmask.geometry import NO_MASK, Floats, Mask, Window, islands_of, union_of
from clickmask.prompts import Point
from clickmask.segmentation.simulation import depth

# A piece that a subtraction leaves of a component is a remnant below this share of that component.
_MIN_PIECE_SHARE = 0.2


def find_deepest_point(mask: Mask) -> Point:
    """Return the pixel of a non-empty `mask` that is farthest from its boundary."""
    return find_peak(depth(mask.bits), mask.window)


def find_peak(values: Floats, window: Window) -> Point:
    """Return the pixel with the highest of `values`, which cover `window`."""
    row, column = divmod(int(values.argmax()), window.width)
    return Point(window.left + column + 0.5, window.top + row + 0.5)


def open_mask(mask: Mask, radius: int) -> Mask:
    """Return `mask` without the parts that are thinner than a square of `radius` pixels."""
    if mask.is_empty:
        return mask
    kernel = np.ones((2 * radius + 1,) * 2, np.uint8)
    opened = cv2.morphologyEx(mask.bits.view(np.uint8), cv2.MORPH_OPEN, kernel, borderValue=(0,))
    return Mask.from_bits(opened > 0, *mask.window[:2])


def find_component(mask: Mask, point: Point, sliver_radius: int) -> Mask:
    """Return the component at `point`, without the slivers by which two outlines of one object always differ."""
    for candidate in (open_mask(mask, sliver_radius), mask):
        if candidate.contains(point.x, point.y):
            component = next(island for island in islands_of(candidate) if island.contains(point.x, point.y))
            return mask & component.dilate(sliver_radius)
    return NO_MASK


def subtract_without_remnants(
    mask: Mask, removed: Mask, anchors: Sequence[Point], sliver_radius: int, min_piece_area: float | None = None
) -> Mask:
    """Return `mask` less `removed`, and less the slivers and detached pieces that the subtraction would leave.

    Of each component that is cut, the pieces with one of `anchors` stay, or else the largest unless it is a remnant.
    With `min_piece_area`, all pieces of that area stay instead.
    """
    kept = []
    for component in islands_of(mask):
        if not component.overlap(removed):
            kept.append(component)
            continue
        rest = component - removed
        slivers = (rest - open_mask(rest, sliver_radius).dilate(1)) & removed.dilate(2 * sliver_radius)
        if not any(slivers.contains(anchor.x, anchor.y) for anchor in anchors):
            rest -= slivers
        pieces = islands_of(rest)
        if min_piece_area is not None:
            kept += [piece for piece in pieces if piece.area >= min_piece_area]
        elif anchored := [piece for piece in pieces if any(piece.contains(it.x, it.y) for it in anchors)]:
            kept += anchored
        else:
            kept += [piece for piece in pieces[:1] if piece.area >= _MIN_PIECE_SHARE * component.area]
    return union_of(kept)
