"""Which of the decoder's four candidates the labeler meant.

People click near the middle of what they want changed. So beside the model's own score, a candidate counts
for more the more central the click lies in the change that it would make.
"""

import math
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from clickmask.geometry import Bits, Floats, bounds_of
from clickmask.models.family import CELLS_PER_TOKEN
from clickmask.prompts import Box, Point, Prompt
from clickmask.segmentation.predictor import Candidates
from clickmask.segmentation.simulation import depth
from clickmask.segmentation.view import View

# In units of predicted IoU.
_CENTRALITY = 0.5
_SINGLE_MASK_BONUS = 0.2
_DISOBEDIENCE = 0.1

_READINGS = (1, 2, 3)
_WHOLE_VIEW = 0.95
_FAINT_LOGIT = 3
_MIN_SAMPLES = 16


def choose_first(candidates: Candidates, view: View, prompt: Prompt) -> int | None:
    """For a click, among whole, part and subpart. None if each is just the background."""
    if isinstance(prompt, Box):
        return int(_favouring_single_mask(candidates.scores).argmax())

    width, height = (max(1, round(side / CELLS_PER_TOKEN)) for side in view.cells)
    samples = candidates.samples[:, :height, :width]
    areas = (samples > 0).sum(axis=(1, 2))
    is_whole_view = areas >= _WHOLE_VIEW * width * height

    def bonus(index: int) -> float:
        # On a blank surface one reading is all of it, and the others are faint noise.
        if is_whole_view[index] or (is_whole_view[1:].any() and candidates.logits(index).max() <= _FAINT_LOGIT):
            return -math.inf
        # Samples overlook pinholes, which people do too. Only a small or thin object needs all its cells.
        centrality = _rough_centrality(samples[index], view, prompt) if areas[index] >= _MIN_SAMPLES else 0
        centrality = centrality or _centrality(view.inside(candidates.logits(index)), view, *view.cell(prompt))
        return _CENTRALITY * centrality if centrality else -1

    best, merit = _best(candidates.scores, _READINGS, bonus, _CENTRALITY)
    return best if merit > -math.inf else None


def choose_later(candidates: Candidates, view: View, clicks: Sequence[Point], before: Floats) -> int:
    """After a box or an earlier click, whose logits are `before`."""
    newest, was_inside = clicks[-1], view.inside(before)

    def bonus(index: int) -> float:
        inside = view.inside(logits := candidates.logits(index))
        change = inside & ~was_inside if newest.positive else was_inside & ~inside
        disobeyed = sum(click.sign * float(view.sample(logits, click)) <= 0 for click in clicks)
        return _CENTRALITY * _centrality(change, view, *view.cell(newest)) - _DISOBEDIENCE * disobeyed

    ceiling = 0 if was_inside[view.cell(newest)] == newest.positive else _CENTRALITY
    return _best(_favouring_single_mask(candidates.scores), (0, *_READINGS), bonus, ceiling)[0]


def _favouring_single_mask(scores: Floats) -> Floats:
    return scores + np.array([_SINGLE_MASK_BONUS, 0, 0, 0], np.float32)


def _best(scores: Floats, indexes: Sequence[int], bonus: Callable[[int], float], ceiling: float) -> tuple[int, float]:
    """With its merit. A bonus takes the candidate's logits, so it is found only where its `ceiling` could win."""
    merits: dict[int, float] = {}
    for index in sorted(indexes, key=lambda index: -scores[index]):
        if not merits or scores[index] + ceiling > max(merits.values()):
            merits[index] = scores[index] + bonus(index)
    return max(merits.items(), key=lambda it: it[1])


def _rough_centrality(samples: Floats, view: View, click: Point) -> float:
    area = cv2.resize(samples, None, fx=2, fy=2) > 0
    row, column = (
        min(2 * at // CELLS_PER_TOKEN, side - 1) for at, side in zip(view.cell(click), area.shape, strict=True)
    )
    return _centrality(area, view, row, column)


def _centrality(area: Bits, view: View, row: int, column: int) -> float:
    """1 where `area` is deepest, and 0 outside it."""
    if not area[row, column]:
        return 0
    # Cells need not be square.
    bounds, (across, down) = bounds_of(area), (min(view.scale) / scale for scale in view.scale)
    size = max(1, round(bounds.width * across)), max(1, round(bounds.height * down))
    depths = depth(cv2.resize(area[bounds.slices].view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT) > 0)
    y, x = (row - bounds.top) * size[1] // bounds.height, (column - bounds.left) * size[0] // bounds.width
    return float(depths[y, x].clip(1) / depths.max(initial=1))
