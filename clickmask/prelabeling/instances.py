"""From the network's maps to separate objects."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse
from skimage.morphology import h_maxima
from skimage.segmentation import watershed

from clickmask.geometry import Floats, Mask, Size, Window
from clickmask.prelabeling.proposals import Proposal

type Numbers = NDArray[np.int32]

_PROMINENCE = 0.35  # By which a core must stand out from the way to a deeper one.
_CREDIT = 0.005  # Of the pixels count as right, so that an image that is surely empty is a sure one.
_MIN_CORE = 0.3
_JOINED = 0.15  # Parts with less separation between them are one object.


@dataclass(frozen=True)
class Field:
    """Probabilities over a whole image, at some resolution of their own."""

    classes: Floats  # (1 + labels, rows, columns)
    core: Floats
    separation: Floats

    @property
    def confidence(self) -> float:
        """The IoU that the objects' pixels can expect, if the probabilities are right."""
        sure, is_object = self.classes.max(axis=0), self.classes.argmax(axis=0) > 0
        right, missed = sure[is_object].sum(), (1 - self.classes[0])[~is_object].sum()
        credit = _CREDIT * sure.size
        return float((right + credit) / (np.count_nonzero(is_object) + missed + credit))


def find_objects(field: Field, labels: Sequence[str | None], size: Size, min_area: float) -> list[Proposal]:
    """A watershed from the cores. Objects under `min_area` pixels of the image are left out."""
    numbers = np.zeros(field.core.shape, np.int32)
    classes = field.classes.argmax(axis=0)
    height = field.core * (1 - field.separation)
    peaks = h_maxima(height, _PROMINENCE).astype(np.bool_) & (height > _MIN_CORE)
    kinds = [0]
    for kind in np.unique(classes[classes > 0]).tolist():
        parts = _split(classes == kind, peaks, height, field)
        numbers += np.where(parts > 0, parts + len(kinds) - 1, 0)
        kinds += [kind] * int(parts.max())

    proposals, pixels = [], _resized(numbers, size)
    scores = ndimage.mean(field.classes.max(axis=0), numbers, np.arange(len(kinds)))
    for number, slices in enumerate(ndimage.find_objects(pixels), start=1):
        if slices:
            window = Window(slices[1].start, slices[0].start, slices[1].stop, slices[0].stop)
            if (mask := Mask(window, pixels[slices] == number)).area >= min_area:
                proposals.append(Proposal(mask, float(scores[number]), labels[kinds[number] - 1]))
    return proposals


def _split(inside: NDArray[np.bool_], peaks: NDArray[np.bool_], height: Floats, field: Field) -> Numbers:
    """Numbers the objects of one class from 1."""
    seeds, count = ndimage.label(peaks & inside, np.ones((3, 3)))
    parts = watershed(-height, seeds, mask=inside)
    parts += np.where(inside & (parts == 0), ndimage.label(inside & (parts == 0))[0] + count, 0)

    # A long or branching object has several peaks, but no separation between them.
    ones, others, strengths = [], [], []
    for here, there in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        meet = (parts[here] != parts[there]) & inside[here] & inside[there]
        ones.append(np.minimum(parts[here][meet], parts[there][meet]))
        others.append(np.maximum(parts[here][meet], parts[there][meet]))
        strengths.append(field.separation[here][meet])
    pairs, shape = (np.concatenate(ones), np.concatenate(others)), (parts.max() + 1,) * 2
    joins = sparse.coo_array((_JOINED - np.concatenate(strengths), pairs), shape).tocsr() > 0
    joined: Numbers = sparse.csgraph.connected_components(joins, directed=False)[1][parts]
    return joined


def _resized(numbers: Numbers, size: Size) -> Numbers:
    return np.asarray(cv2.resize(numbers, size, interpolation=cv2.INTER_NEAREST_EXACT), np.int32)
