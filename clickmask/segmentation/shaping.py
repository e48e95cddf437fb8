"""What makes the model's logits an answer to the clicks: they are obeyed, and nothing else is disturbed."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from clickmask.geometry import Bits, Floats, Mask, bounds_of, framed
from clickmask.prompts import Point
from clickmask.segmentation.view import View

_EVIDENCE = 2.0  # In logits: enough to settle a doubtful edge, too little to overrule a clear one.
_FADE = 0.5
_PLAY_PIXELS = 1.5
_SPECK_SHARE = 0.02
_SMALL_OBJECT_SPECK_SHARE, _MAX_SMALL_OBJECT_SPECK_PIXELS = 0.1, 64


def compute_speck_area(object_area: float) -> float:
    """Return the area in pixels below which a component or a hole is noise. On small objects it is a larger share."""
    small_object_area = min(_SMALL_OBJECT_SPECK_SHARE * object_area, _MAX_SMALL_OBJECT_SPECK_PIXELS)
    return max(_SPECK_SHARE * object_area, small_object_area)


def reach_of(click: Point, before: Floats, view: View) -> float:
    """About how far, in pixels, the mistake extends around a click: as far as the outline is."""
    inside = view.inside(before)
    already_right = inside if click.positive else ~inside
    if not already_right.any():
        return view.cell_pixels
    squared_to_outline = view.squared_distances(click)[view.cells.window.slices][already_right].min()
    object_area = np.count_nonzero(inside) / (view.scale[0] * view.scale[1])
    return max(math.sqrt(min(float(squared_to_outline), object_area / 4)), view.cell_pixels)


def evidence_of(click: Point, reach: float, view: View) -> Floats:
    """A push on the logits within the click's reach."""
    disc: Floats = (1.5 - view.squared_distances(click) / (0.87 * reach**2)).clip(0, 1)
    return disc * (click.sign * _EVIDENCE)


def confine(logits: Floats, before: Floats, click: Point, reach: float, view: View) -> Floats:
    """A positive click only adds and a negative one only removes, and less so far from the click.

    The outline keeps a little play either way. That spoils nothing, and is most of what is wrong with a tiny object.
    """
    change = np.maximum(logits - before, 0) if click.positive else np.minimum(logits - before, 0)
    weight = 1 - _FADE + _FADE * view.bell(click, 3 * max(reach, 2 * view.cell_pixels))
    play = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, [1 + 2 * int(_PLAY_PIXELS * scale) for scale in view.scale])
    is_outline = cv2.morphologyEx((before > 0).view(np.uint8), cv2.MORPH_GRADIENT, play)
    return np.where(is_outline, logits, before + weight * change)


def obey(logits: Floats, clicks: Sequence[Point], reach: float, view: View) -> Floats:
    """Lifts or dents the logits around each click that they contradict. `reach` is the newest one's."""
    for click in clicks:
        if (margin := click.sign * float(view.sample(logits, click))) <= 0.05:
            width = max(2 * view.cell_pixels, 1, reach / 2 if click is clicks[-1] else 0)
            logits = logits + click.sign * (1 - margin) * view.bell(click, width)
    return logits


def tidy(logits: Floats, clicks: Sequence[Point], view: View) -> Floats:
    """Without specks and pinholes, except those that were clicked."""
    inside = view.inside(logits)
    cells_per_pixel = view.scale[0] * view.scale[1]
    min_area = cells_per_pixel * compute_speck_area(np.count_nonzero(inside) / cells_per_pixel)
    stray = _strays(inside, [view.cell(click) for click in clicks], min_area)
    if stray.any():
        logits = logits.copy()
        shown = logits[view.cells.window.slices]
        shown[stray] = np.where(inside[stray], -1, 1) * np.maximum(np.abs(shown[stray]), 1)
    return logits


def to_obedient_mask(logits: Floats, clicks: Sequence[Point], view: View) -> Mask:
    mask = view.to_mask(logits)
    # Pixels that are coarser than cells break thin parts into new specks.
    if view.cell_pixels < 1 and not mask.is_empty:
        clicked = [click.window.relative_to(mask.window) for click in clicks]
        stray = _strays(mask.bits, [(at.top, at.left) for at in clicked], compute_speck_area(mask.area))
        mask = Mask.from_bits(mask.bits ^ stray, *mask.window[:2])
    # Opposite clicks within one cell are beyond the logits.
    for click in clicks:
        if mask.contains(click.x, click.y) != click.positive:
            bits = mask.within(window := mask.window | click.window)
            bits[click.window.relative_to(window).slices] = click.positive
            mask = Mask.from_bits(bits, *window[:2])
    return mask


def _strays(inside: Bits, clicked: Sequence[tuple[int, int]], min_area: float) -> Bits:
    """Islands and holes under `min_area` that hold no click. The largest island always stays."""
    strays = np.zeros_like(inside)
    if (bounds := bounds_of(inside)).is_empty:
        return strays
    padded = framed(inside[bounds.slices])
    spots = [
        (row - bounds.top + 1, column - bounds.left + 1) for row, column in clicked if bounds.contains(column, row)
    ]
    for is_island in (True, False):
        count, found = cv2.connectedComponents((padded == is_island).view(np.uint8), connectivity=4)
        if count <= 2:
            continue
        parts = np.asarray(found, np.int32)
        areas = np.bincount(parts.ravel())
        is_stray = areas < min_area
        main = 1 + areas[1:].argmax() if is_island else parts[0, 0]
        is_stray[np.array([0, main, *(parts[spot] for spot in spots)])] = False
        if is_stray.any():
            padded ^= is_stray.take(parts)
    strays[bounds.slices] = padded[1:-1, 1:-1] ^ inside[bounds.slices]
    return strays
