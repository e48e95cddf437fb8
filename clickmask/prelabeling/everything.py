"""Segment everything: a grid of points, and the sure masks among their answers.

Two things make it quick. A point is decoded in a small window first, and on the whole image only if its object
overflows that. And a point is left out where an earlier one has found the object already.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean, median

import numpy as np

from clickmask.geometry import Bits, Mask, Size, Window
from clickmask.models.decoder import MaskDecoder
from clickmask.models.family import LOGITS_SIDE, Family
from clickmask.prelabeling.nesting import distinct, separate_objects
from clickmask.prelabeling.prompting import Reading, batch_size, read_prompts
from clickmask.prelabeling.proposals import Proposal, Proposals
from clickmask.prelabeling.tiles import tiles_of
from clickmask.prompts import Point
from clickmask.segmentation import zoom
from clickmask.segmentation.scene import Scene
from clickmask.segmentation.view import View

GRID_SIDE = 32

_MIN_SCORE = {Family.SAM: 0.8, Family.SAM2: 0.6}
_MIN_STABILITY = 0.7
_MIN_CELLS = 6
_FOCUS_SIDE = 10
_NEARBY_CELLS = 10  # Points this close would give the same large masks.
_SMALL_CELLS = 90  # Where most objects have fewer, the grid misses many and outlines are coarse.
_MANY = 3
_EXPLAINED = 0.6  # Of the image. Closer looks would then find only parts of objects.


class Everything:
    def __init__(
        self,
        decoder: MaskDecoder,
        *,
        grid_side: int = GRID_SIDE,
        crops: bool = True,
        pause: Callable[[], None] = lambda: None,
    ) -> None:
        """`pause` is called often, and may do more urgent work."""
        self._decoder = decoder
        self._grid_side = grid_side
        self._crops = crops
        self._pause = pause

    def propose(self, scene: Scene) -> Proposals:
        view = View(scene.size.window, self._decoder.family)
        found = self._search(scene, view)
        objects = separate_objects(found, scene.size)
        if self._crops and _are_small(objects, view):
            for tile in _quarters(scene.size):
                found += self._search(scene, View(tile, view.family))
            objects = separate_objects(found, scene.size)
        return Proposals(objects, fmean(it.score for it in objects) if objects else 0)

    def _search(self, scene: Scene, view: View) -> list[Proposal]:
        settled = np.zeros((LOGITS_SIDE, LOGITS_SIDE), np.bool_)
        readings, overflowing = [], []
        for point, candidates in self._read(scene, view, _grid(view, self._grid_side), settled, _FOCUS_SIDE):
            if sure := self._sure([it for it in candidates if not it.overflows], view, point):
                readings += sure
                _settle(settled, min(sure, key=lambda it: it.cells.area).cells)
            if any(it.overflows for it in candidates):
                overflowing.append(point)
        if view.crop == scene.size.window:  # Crops are for small objects alone.
            for point, candidates in self._read(scene, view, overflowing, settled, None):
                readings += (sure := self._sure(candidates, view, point))
                settled[(view.window_in_cells(point.window).grown(_NEARBY_CELLS) & view.cells.window).slices] = True
                if sure:
                    _settle(settled, min(sure, key=lambda it: it.cells.area).cells)
        # Repeats go while they are cells: in pixels, each can take as much memory as the image.
        by_cells = {Proposal(it.cells, min(it.score * it.stability, 1)): it for it in readings}
        proposals = (Proposal(by_cells[it].to_mask(), it.score) for it in distinct(list(by_cells), view.cells))
        return [
            it
            for it in proposals
            if not it.mask.is_empty and not zoom.is_cut_off(it.mask.window, view.crop, scene.size)
        ]

    def _read(
        self, scene: Scene, view: View, points: Sequence[Point], settled: Bits, side: int | None
    ) -> Iterator[tuple[Point, list[Reading]]]:
        """Leaves out the points that are `settled` by the time their batch comes up."""
        embedding, waiting, count = scene.embedding(view.crop), iter(points), batch_size(self._decoder, side)
        open_points = (point for point in waiting if not settled[view.cell(point)])
        while batch := [point for _, point in zip(range(count), open_points, strict=False)]:
            self._pause()
            prompts = [[point] for point in batch]
            answers = read_prompts(self._decoder, embedding, view, prompts, side, _MIN_SCORE[view.family])
            yield from ((point, candidates[1:]) for point, candidates in zip(batch, answers, strict=True))

    def _sure(self, candidates: Sequence[Reading], view: View, point: Point) -> list[Reading]:
        row, column = view.cell(point)
        return [
            it
            for it in candidates
            if it.score >= _MIN_SCORE[view.family]
            and it.cells.contains(column, row)
            and it.cells.area >= _MIN_CELLS
            and it.stability >= _MIN_STABILITY
        ]


def _are_small(objects: Sequence[Proposal], view: View) -> bool:
    cells = [it.mask.area * math.prod(view.scale) for it in objects]
    return len(cells) >= _MANY and median(cells) < _SMALL_CELLS and sum(cells) < _EXPLAINED * math.prod(view.cells)


def _grid(view: View, side: int) -> list[Point]:
    """Shuffled, so that the points of one batch seldom share an object."""
    crop, steps = view.crop, (np.arange(side) + 0.5) / side
    points = [Point(crop.left + x * crop.width, crop.top + y * crop.height) for y in steps for x in steps]
    return [points[index] for index in np.random.default_rng(0).permutation(len(points))]


def _quarters(size: Size) -> list[Window]:
    return tiles_of(size, round(0.55 * max(size)))


def _settle(settled: Bits, cells: Mask) -> None:
    settled[cells.window.slices] |= cells.bits
