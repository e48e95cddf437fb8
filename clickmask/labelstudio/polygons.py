"""Masks to and from polygons. Label Studio's are single rings, without holes."""

from functools import reduce

import cv2
import numpy as np
from numpy.typing import NDArray

from clickmask.geometry import NO_MASK, Mask, Size, Window

type Ring = NDArray[np.float64]  # (corners, 2), x and y in pixels

TOLERANCE_PIXELS = 1.0
# A small or thin outline gets a tolerance in proportion to its mean half-width. Below the minimum, the simplified
# outline would follow the pixel grid.
_RELATIVE_TOLERANCE = 0.1
_MIN_TOLERANCE_PIXELS = 0.5


def mask_to_polygon(mask: Mask) -> Ring:
    """Return one ring for a non-empty `mask`. A zero-width bridge leads to each hole and each further component."""
    # OpenCV traces pixel centres. On a grid that adds the pixels' corners and sides, it traces outlines.
    height, width = mask.bits.shape
    fine = np.zeros((2 * height + 1, 2 * width + 1), np.uint8)
    fine[1::2, 1::2] = mask.bits
    contours, _ = cv2.findContours(cv2.dilate(fine, np.ones((3, 3))), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    rings = map(_simplify_contour, sorted(contours, key=cv2.contourArea, reverse=True))
    return np.asarray(reduce(_join_rings, rings) + mask.window[:2])


def polygon_to_mask(ring: Ring, size: Size) -> Mask:
    """The pixels whose centres are inside, by the even-odd rule."""
    if len(ring) < 3:
        return NO_MASK
    low, high = np.floor(ring.min(axis=0)).astype(int), np.ceil(ring.max(axis=0)).astype(int)
    window = Window(*low.tolist(), *high.tolist()) & size.window
    flips = np.zeros((window.height, window.width + 1), np.uint8)
    corners = ring - window[:2] - 0.5
    for start, end in zip(corners, np.roll(corners, -1, axis=0), strict=True):
        # Top down, so that both sides of a cut round alike and cancel.
        (x0, y0), (x1, y1) = (start, end) if start[1] < end[1] else (end, start)
        rows = np.arange(max(0, int(np.ceil(y0))), min(window.height, int(np.ceil(y1))))
        if len(rows):
            columns = np.ceil(x0 + (rows - y0) * (x1 - x0) / (y1 - y0)).clip(0, window.width).astype(int)
            flips[rows, columns] ^= 1
    bits = np.bitwise_xor.accumulate(flips, axis=1)[:, :-1].astype(np.bool_)
    return Mask.from_bits(bits, window.left, window.top)


def ring_area(ring: Ring) -> float:
    return cv2.contourArea(ring.astype(np.float32))


def _simplify_contour(contour: cv2.typing.MatLike) -> Ring:
    """Apply Douglas-Peucker to the midpoints of the pixel sides on `contour`, whose unit is half a pixel."""
    points = contour[:, 0]
    midpoints = points[points.sum(axis=1) % 2 == 1].astype(np.float32) / 2
    half_width = 2 * cv2.contourArea(midpoints) / max(cv2.arcLength(midpoints, closed=True), 1)
    tolerance = min(max(_RELATIVE_TOLERANCE * half_width, _MIN_TOLERANCE_PIXELS), TOLERANCE_PIXELS)
    vertices = cv2.approxPolyDP(midpoints, tolerance, closed=True)[:, 0]
    return np.asarray(vertices if len(vertices) > 3 else midpoints, np.float64)


def _join_rings(ring: Ring, other: Ring) -> Ring:
    """Return `ring` with `other` spliced in at their closest vertices."""
    distances = np.linalg.norm(ring[:, None] - other[None], axis=-1)
    start, entry = np.unravel_index(distances.argmin(), distances.shape)
    return np.concatenate([ring[: start + 1], other[entry:], other[: entry + 1], ring[start:]])
