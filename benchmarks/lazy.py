"""Lazy labels, simulated from true masks."""

import cv2
import numpy as np

from clickmask.geometry import Mask, Size, union_of
from clickmask.prelabeling.marks import Marks
from clickmask.segmentation.simulation import Truth, depth


def lazy_marks(truths: list[Truth], size: Size, rng: np.random.Generator) -> Marks:
    """A straight stroke, off centre, in each object; and a scribble wherever two objects touch."""
    strokes, near = [], np.zeros(size[::-1], np.uint8)
    for truth in truths:
        mask, depths = truth.mask, depth(truth.mask.bits)
        inner = np.argwhere(depths >= 0.5 * depths.max())[:, ::-1]
        start, end = inner[rng.integers(len(inner), size=2)].tolist()
        line = cv2.line(np.zeros(mask.bits.shape, np.uint8), start, end, 1, max(1, round(depths.max() / 3)))
        strokes.append(Truth(Mask.from_bits((line > 0) & mask.bits, *mask.window[:2]), truth.label))
        around = mask.window.grown(1) & size.window
        near[around.slices] += cv2.dilate(mask.within(around).view(np.uint8), np.ones((3, 3)))
    marked = union_of([stroke.mask for stroke in strokes]).within(size.window)
    return Marks(strokes=strokes, gaps=Mask.from_bits((near > 1) & ~marked))
