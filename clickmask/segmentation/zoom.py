"""Which part of the image to embed, so that a small object gets enough of the model's resolution.

Crops come from a fixed grid: each level halves the side, and neighbours overlap by half. So objects that
lie close together share an embedding.
"""

import math
from collections.abc import Collection

from clickmask.geometry import Size, Window

_CONTEXT = 3  # A crop is at least this many times its object's size.
_MIN_SIDE = 96
_MAX_LEVELS = 4
_TOO_SMALL = 1 / 32  # Of the image's side: eight logit cells.


def is_too_small(extent: Window, size: Size) -> bool:
    """Whether the whole image's embedding cannot even give a first outline."""
    return max(extent.size) < _TOO_SMALL * max(size)


def choose_crop(extent: Window, size: Size, current: Window | None = None) -> Window:
    """The crop for an object within `extent`. It stays at `current` while that serves as well."""
    needed = max(_CONTEXT * max(extent.size), _MIN_SIDE)
    levels = min(math.floor(math.log2(max(size) / needed)), _MAX_LEVELS)
    if levels < 1:
        return size.window
    side = round(max(size) / 2**levels)
    with_margin = extent.grown(max(extent.size) // 6 + 2) & size.window
    if current and max(current.size) <= side and with_margin & current == with_margin:
        return current
    left, right = _nearest_tile(extent.left + extent.width / 2, side, size.width)
    top, bottom = _nearest_tile(extent.top + extent.height / 2, side, size.height)
    return Window(left, top, right, bottom)


def choose_among(crops: Collection[Window], extent: Window, size: Size, current: Window | None = None) -> Window:
    """The usual choice if it is one of `crops`, or else the closest view that they offer. The whole image always is."""
    if (usual := choose_crop(extent, size, current)) in (*crops, size.window):
        return usual
    fitting = (crop for crop in crops if not is_cut_off(extent, crop, size))
    return min(fitting, key=lambda crop: crop.size, default=size.window)


def is_cut_off(extent: Window, crop: Window, size: Size) -> bool:
    """Whether `extent` reaches an edge of the crop behind which the image goes on."""
    return (reach := extent.grown(1) & size.window) & crop != reach


def _nearest_tile(centre: float, side: int, length: int) -> tuple[int, int]:
    if side >= length:
        return 0, length
    steps = math.ceil(2 * (length - side - 1) / side) or 1
    stride = (length - side) / steps
    start = round(min(max(round((centre - side / 2) / stride), 0), steps) * stride)
    return start, start + side
