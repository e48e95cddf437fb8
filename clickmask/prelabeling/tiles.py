"""Overlapping crops that cover an image."""

import math
from itertools import product

import numpy as np

from clickmask.geometry import Size, Window

_OVERLAP = 0.15  # Of a tile's side.


def tiles_of(size: Size, side: int) -> list[Window]:
    """Row by row. They are as few as `side` allows, and no larger than that needs."""
    return [
        Window(left, top, right, bottom)
        for (top, bottom), (left, right) in product(_spans(size.height, side), _spans(size.width, side))
    ]


def _spans(length: int, side: int) -> list[tuple[int, int]]:
    if length <= side:
        return [(0, length)]
    count = math.ceil((length / side - _OVERLAP) / (1 - _OVERLAP))
    side = math.ceil(length / (count - _OVERLAP * (count - 1)))
    return [(start, start + side) for start in np.linspace(0, length - side, count).round().astype(int).tolist()]
