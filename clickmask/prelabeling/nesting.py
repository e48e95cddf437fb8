"""From masks that repeat and contain each other to separate objects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from clickmask.geometry import Mask, Size, union_of
from clickmask.prelabeling.proposals import Proposal

_SAME_IOU = 0.6
_INSIDE = 0.8  # Of the inner mask's area.
_MADE_OF, _RIVALLING, _CROWDED = 0.7, 0.3, 0.1  # Of the outer mask's area.
_CROWD, _ALIKE = 10, 2.2  # So many parts of much the same size are the objects.
_BACKDROP_SPAN = 0.95


def distinct(found: Sequence[Proposal], size: Size) -> list[Proposal]:
    """The best of each set of repeats, and no backdrop."""
    kept = _Neighbours()
    for proposal in sorted(found, key=lambda it: -it.score):
        is_repeat = any(proposal.mask.iou(other.mask) > _SAME_IOU for other in kept.of(proposal.mask))
        if not is_repeat and not _is_backdrop(proposal.mask, size):
            kept.add(proposal)
    return kept.all


def separate_objects(found: Sequence[Proposal], size: Size) -> list[Proposal]:
    """Keeps a whole or its parts, whichever are the objects."""
    chosen = _Neighbours()
    for proposal in sorted(distinct(found, size), key=lambda it: it.mask.area):
        parts = [it for it in chosen.of(proposal.mask) if it.mask.overlap(proposal.mask) > _INSIDE * it.mask.area]
        if not _is_group(proposal, parts):
            chosen.remove(parts)
            chosen.add(proposal)

    # Where outlines cross, the surer object gets the pixels.
    objects = _Neighbours()
    for proposal in sorted(chosen.all, key=lambda it: -it.score):
        mask = proposal.mask
        taken = union_of([it.mask for it in objects.of(mask)]).within(mask.window)
        if (left := Mask.from_bits(mask.bits & ~taken, *mask.window[:2])).area > mask.area / 2:
            objects.add(replace(proposal, mask=left))
    return objects.all


def _is_backdrop(mask: Mask, size: Size) -> bool:
    return all(extent > _BACKDROP_SPAN * side for extent, side in zip(mask.window.size, size, strict=True))


def _is_group(whole: Proposal, parts: Sequence[Proposal]) -> bool:
    """Whether `whole` is only some objects that touch, or the ground that they lie on."""
    areas = [it.mask.area for it in parts]
    covered = sum(areas) / whole.mask.area
    if len(parts) > 1 and covered > _MADE_OF:
        return True
    if covered > _RIVALLING and np.average([it.score for it in parts], weights=areas) > whole.score:
        return True
    return (
        covered > _CROWDED
        and len(parts) >= _CROWD
        and bool(np.percentile(areas, 75) < _ALIKE * np.percentile(areas, 25))
    )


class _Neighbours:
    """Finds the proposals whose windows meet a mask's, among thousands."""

    def __init__(self) -> None:
        self.all: list[Proposal] = []
        self._windows = np.zeros((0, 4), np.int64)

    def add(self, proposal: Proposal) -> None:
        self.all.append(proposal)
        self._windows = np.vstack([self._windows, proposal.mask.window])

    def remove(self, proposals: Sequence[Proposal]) -> None:
        for proposal in proposals:
            index = self.all.index(proposal)
            del self.all[index]
            self._windows = np.delete(self._windows, index, axis=0)

    def of(self, mask: Mask) -> list[Proposal]:
        meets = (self._windows[:, :2] < mask.window[2:]) & (self._windows[:, 2:] > mask.window[:2])
        return [self.all[index] for index in np.flatnonzero(meets.all(axis=1))]
