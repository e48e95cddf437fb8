"""Marked images as the network learns from them: for each tile, features and what every cell should say."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from clickmask.geometry import NO_MASK, Floats, Window, islands_of, union_of
from clickmask.models.decoder import MaskDecoder
from clickmask.models.family import LOGITS_SIDE
from clickmask.prelabeling.marks import Marks
from clickmask.prelabeling.network import feature_maps
from clickmask.prelabeling.outlines import guess_objects
from clickmask.segmentation.scene import Scene
from clickmask.segmentation.simulation import Truth, depth
from clickmask.segmentation.view import View

_FINE = 2  # Targets are drawn this much finer than cells, and then averaged.
_GUESSED_OUTLINE = 0.3  # As evidence for segmentation.


@dataclass
class Sheet:
    """Targets are (channels, 256, 256), in 0..1."""

    view: View
    features: list[Tensor]
    classes: Tensor  # The share of each cell that each class fills. The first is all that is not marked.
    core: Tensor
    separation: Tensor
    known: Tensor  # Where the above count.
    exactness: Tensor  # How far outlines can be trusted.


def split_components(truths: Sequence[Truth]) -> list[Truth]:
    """Each connected component counts as an object: a region may hold all of a label's objects, or all its strokes."""
    return [replace(truth, mask=island) for truth in truths for island in islands_of(truth.mask)]


def all_objects(marks: Marks, decoder: MaskDecoder, scene: Scene, tiles: Sequence[Window]) -> list[Truth]:
    """The exact ones, and those that the decoder finds around the strokes in `tiles`."""
    exact, strokes = split_components(marks.objects), split_components(marks.strokes)
    strokes = [it for it in strokes if any(tile.contains(*it.mask.window.centre) for tile in tiles)]
    others = union_of([marks.gaps, *(truth.mask for truth in exact)])
    guessed = zip(strokes, guess_objects(decoder, scene, tiles, strokes, others), strict=True)
    return [*exact, *(replace(stroke, mask=mask, weight=_GUESSED_OUTLINE) for stroke, mask in guessed)]


def draw_sheet(scene: Scene, view: View, objects: Sequence[Truth], marks: Marks, labels: Sequence[str | None]) -> Sheet:
    def on_grid(pixels: NDArray[np.unsignedinteger]) -> cv2.typing.MatLike:
        width, height = (_FINE * side for side in view.cells)
        fine = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        return np.pad(fine, [(0, _FINE * LOGITS_SIDE - side) for side in (height, width)])

    # Small objects are drawn last, so that one inside another survives.
    objects = sorted(objects, key=lambda truth: -truth.mask.area)
    painted = np.zeros(view.crop.size[::-1], np.uint16)
    for number, truth in enumerate(objects[: 2**16 - 1], start=1):
        if not (shared := truth.mask.window & view.crop).is_empty:
            painted[shared.relative_to(view.crop).slices][truth.mask.within(shared)] = number
    numbers = on_grid(painted).astype(np.uint16)

    def by_object(values: list[float]) -> NDArray[np.float32]:
        return np.array([0, *values], np.float32)[numbers]

    classes = by_object([1 + labels.index(truth.label) if truth.label in labels else -1 for truth in objects])
    ignored = objects[0].ignored if objects else NO_MASK
    gaps = on_grid(marks.gaps.within(view.crop).view(np.uint8)) > 0
    weights = cv2.dilate(by_object([truth.weight for truth in objects]), np.ones((9, 9)))
    targets = [
        classes == np.arange(1 + len(labels))[:, None, None],
        _cores(numbers)[None],
        (_contacts(numbers) | gaps)[None],
        (on_grid((~ignored.within(view.crop)).view(np.uint8)) * (classes >= 0))[None],
        np.where(weights > 0, weights, 1)[None],
    ]
    features = feature_maps(scene.embedding(view.crop))
    pooled = (F.avg_pool2d(torch.from_numpy(it.astype(np.float32)), _FINE).to(features[0].device) for it in targets)
    return Sheet(view, [level[0].half() for level in features], *pooled)


def _cores(numbers: NDArray[np.uint16]) -> Floats:
    """Each pixel's depth in its object, as a share of the greatest."""
    cores = np.zeros(numbers.shape, np.float32)
    for number, slices in enumerate(ndimage.find_objects(numbers), start=1):
        if slices:
            depths = depth(numbers[slices] == number)
            cores[slices] += depths / depths.max()
    return cores


def _contacts(numbers: NDArray[np.uint16]) -> NDArray[np.bool_]:
    """The pixels that have two objects close by."""
    near = np.ones((5, 5), np.uint8)
    highest, lowest = cv2.dilate(numbers, near), cv2.erode(np.where(numbers > 0, numbers, np.uint16(2**16 - 1)), near)
    return np.greater(highest, lowest)
