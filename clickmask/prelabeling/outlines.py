"""SAM's decoder as a draughtsman, for objects whose place is known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import ndimage

from clickmask.geometry import Mask, Size, Window, islands_of, union_of
from clickmask.models.decoder import MaskDecoder
from clickmask.models.family import CELLS_PER_TOKEN
from clickmask.prelabeling.prompting import Reading, read_prompts
from clickmask.prelabeling.proposals import Proposal
from clickmask.prompts import Box, Point, Prompt
from clickmask.segmentation import zoom
from clickmask.segmentation.scene import Scene
from clickmask.segmentation.simulation import Truth
from clickmask.segmentation.view import View

_FOCUS_SIDES = (12, 24)
_FILLED = 0.5
_AGREEMENT = 0.6


def redraw(
    decoder: MaskDecoder, scene: Scene, tiles: Sequence[Window], objects: Sequence[Proposal], pause: Callable[[], None]
) -> list[Proposal]:
    """Each object as the decoder sees it in its box, unless that is another shape. None overlap."""
    extents = [it.mask.window for it in objects]
    answers = _read(decoder, scene, tiles, extents, [[Box(*extent)] for extent in extents], pause)
    taken, redrawn = np.zeros(scene.size[::-1], np.bool_), []
    for proposal in objects:
        taken[proposal.mask.window.slices] |= proposal.mask.bits
    for proposal, readings in zip(objects, answers, strict=True):
        old, new = proposal.mask, readings[0].to_mask()
        if new.iou(old) > _AGREEMENT and not zoom.is_cut_off(new.window, readings[0].view.crop, scene.size):
            taken[old.window.slices] &= ~old.bits
            new = Mask.from_bits(new.bits & ~taken[new.window.slices], *new.window[:2])
            taken[new.window.slices] |= new.bits
            proposal = replace(proposal, mask=new)
        redrawn.append(proposal)
    return redrawn


def guess_objects(
    decoder: MaskDecoder, scene: Scene, tiles: Sequence[Window], strokes: Sequence[Truth], others: Mask
) -> list[Mask]:
    """For each rough stroke, the object that it lies in, or the stroke itself if none is found.

    An object keeps off the other strokes, and off `others`: exact masks and the scribbles between objects.
    """
    extents, points = [stroke.mask.window for stroke in strokes], [_points_along(stroke.mask) for stroke in strokes]
    along, middle = (_read(decoder, scene, tiles, extents, [each[:count] for each in points]) for count in (3, 1))
    marks = _Marks(union_of([stroke.mask for stroke in strokes]), others, scene.size)
    return [
        marks.best_guess(stroke.mask, [*several, *single[1:]])
        for stroke, several, single in zip(strokes, along, middle, strict=True)
    ]


@dataclass(frozen=True)
class _Marks:
    strokes: Mask
    others: Mask
    size: Size

    def best_guess(self, stroke: Mask, readings: Sequence[Reading]) -> Mask:
        best, best_merit = stroke, 0.0
        for reading in sorted(readings, key=lambda it: -it.score):
            if reading.score <= best_merit or reading.overflows:
                continue
            mask = reading.to_mask()
            inside = mask.overlap(stroke)
            if 2 * inside < stroke.area or zoom.is_cut_off(mask.window, reading.view.crop, self.size):
                continue
            shared = (mask.overlap(self.strokes) - inside + mask.overlap(self.others)) / stroke.area
            if (merit := reading.score * inside / stroke.area / (1 + shared)) > best_merit:
                best, best_merit = mask, merit
        return max(islands_of(union_of([self._own_part(best, stroke), stroke])), key=stroke.overlap)

    def _own_part(self, mask: Mask, stroke: Mask) -> Mask:
        """A mask that holds several strokes is shared out by which is nearest."""
        own = stroke.within(mask.window)
        free = mask.bits & ~self.others.within(mask.window)
        if (rivals := self.strokes.within(mask.window) & mask.bits & ~own).any():
            free &= ndimage.distance_transform_edt(~own) < ndimage.distance_transform_edt(~rivals)
        return Mask.from_bits(free, *mask.window[:2])


def _points_along(stroke: Mask) -> list[Prompt]:
    """The middle, and halfway from there to either end."""
    spots = np.argwhere(stroke.bits)[:, ::-1] + stroke.window[:2]
    spots = spots[np.argsort(spots[:, np.ptp(spots, axis=0).argmax()], kind="stable")]
    return [Point(*(spots[int(share * len(spots))] + 0.5).tolist()) for share in (0.5, 0.2, 0.8)]


def _read(
    decoder: MaskDecoder,
    scene: Scene,
    tiles: Sequence[Window],
    extents: Sequence[Window],
    prompts: Sequence[Sequence[Prompt]],
    pause: Callable[[], None] = lambda: None,
) -> list[list[Reading]]:
    """Each in the tile whose middle is nearest, and in the smallest window that has room for its object."""
    centres, answers = np.array([tile.centre for tile in tiles]), dict[int, list[Reading]]()
    homes = [tiles[np.abs(centres - extent.centre).sum(axis=1).argmin()] for extent in extents]
    for tile, side in product(dict.fromkeys(homes), (*_FOCUS_SIDES, None)):
        view = View(tile, decoder.family)
        waiting = [
            index
            for index, (home, extent) in enumerate(zip(homes, extents, strict=True))
            if home == tile
            and (index not in answers or answers[index][0].overflows)
            and (not side or max(view.window_in_cells(extent).size) < _FILLED * side * CELLS_PER_TOKEN)
        ]
        found = read_prompts(decoder, scene.embedding(tile), view, [prompts[index] for index in waiting], side)
        for index, readings in zip(waiting, found, strict=True):
            answers[index] = readings
            pause()
    return [answers[index] for index in range(len(extents))]
