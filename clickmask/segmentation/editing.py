"""Clicks on a mask that already exists. Each adds or removes one part, and leaves all other pixels as they are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clickmask.geometry import NO_MASK, Floats, Mask
from clickmask.memory import MemoryCache
from clickmask.prompts import Point, Prompt
from clickmask.segmentation.components import (
    find_component,
    find_deepest_point,
    find_peak,
    open_mask,
    subtract_without_remnants,
)
from clickmask.segmentation.scene import Scene
from clickmask.segmentation.segmenter import Answer, Segmenter
from clickmask.segmentation.shaping import compute_speck_area
from clickmask.segmentation.simulation import depth, distances

_ANCHOR_COUNTS = (3, 1)  # Tried in order. With fewer anchors the model removes more, often too much.
_MAX_PART_SHARE = 0.7
_MAX_PROTRUSION_SHARE = 0.3
_MIN_CENTRALITY = 0.2
_FORCED_PART_CELLS = 40  # Enforcing a click that the model ignores changes up to this many logits.
_MIN_REPLAY_IOU = 0.5
_STROKE_COVERED = 0.85  # Strokes stray over the edge.
_MAX_STROKE_POINTS = 4
_MIN_STROKE_ELONGATION = 3
_ROUGH_GROWTH, _DAB_GROWTH = 1.4, 8  # How many times larger than a line, or than a dab, its object is.


@dataclass(frozen=True)
class Edit:
    mask: Mask
    hand_edits: Mask  # Pixels that a person brushed or erased, and has not clicked since.
    score: float = 1
    clicks: tuple[Point, ...] = ()  # Those that changed the mask.


_edits = MemoryCache[Edit](2**26, lambda edit: edit.mask.bits.nbytes + edit.hand_edits.bits.nbytes + 500)


def edit_mask(
    segmenter: Segmenter, scene: Scene, mask: Mask, clicks: Sequence[Point], hand_edits: Mask = NO_MASK
) -> Edit:
    """Apply `clicks` to `mask` in order. A stroke in `hand_edits` changes only if it is clicked."""
    if not clicks:
        return Edit(mask, hand_edits)
    key = segmenter.cache_key, scene.key, mask.fingerprint, hand_edits.fingerprint, *clicks
    if cached := _edits.get(key):
        return cached
    edit, click = edit_mask(segmenter, scene, mask, clicks[:-1], hand_edits), clicks[-1]
    if not edit.mask.is_empty and edit.mask.contains(click.x, click.y) != click.positive:
        edit = _apply_click(segmenter, scene, edit, click)
    return _edits.put(key, edit)


def infer_hand_edits(segmenter: Segmenter, scene: Scene, mask: Mask, prompts: Sequence[Prompt]) -> Mask:
    """Return where `mask` differs from the model's mask for the `prompts` that it was made from."""
    if not prompts or not prompts[0].positive:
        return NO_MASK
    original = segmenter.segment(scene, prompts)
    if original.mask.overlap(mask) < _MIN_REPLAY_IOU * original.mask.area:
        return NO_MASK
    radius = original.view.sliver_radius
    return open_mask(mask - original.mask, radius) | open_mask(original.mask - mask, radius)


def stroke_prompts(segmenter: Segmenter, scene: Scene, stroke: Mask, click: Point) -> list[Point] | None:
    """Clicks that give the object under a rough stroke. None if it is no stroke, but a finished mask."""
    prompts, mask = [click], segmenter.segment(scene, [click]).mask
    while mask.overlap(stroke) < _STROKE_COVERED * stroke.area:
        if len(prompts) == _MAX_STROKE_POINTS:
            return None
        prompts.append(find_deepest_point(stroke - mask))
        mask = segmenter.segment(scene, prompts).mask
    is_line = stroke.area >= _MIN_STROKE_ELONGATION * (2 * depth(stroke.bits).max()) ** 2
    return prompts if mask.area >= (_ROUGH_GROWTH if is_line else _DAB_GROWTH) * stroke.area else None


def _apply_click(segmenter: Segmenter, scene: Scene, edit: Edit, click: Point) -> Edit:
    changeable = edit.hand_edits - edit.mask if click.positive else edit.hand_edits & edit.mask
    clicked_stroke = find_component(changeable, click, sliver_radius=0)
    protected = edit.hand_edits - clicked_stroke
    if click.positive:
        prompts = [find_deepest_point(edit.mask), *edit.clicks, click]
        answer = segmenter.correct(scene, prompts, segmenter.assume(scene, edit.mask))
        mask = edit.mask | find_component(answer.mask - edit.mask - protected, click, answer.view.sliver_radius)
        return Edit(mask, protected | (clicked_stroke - mask), answer.score, (*edit.clicks, click))

    # The model sees the mask without its strokes, whose outline it cannot explain. Its neighbors may overlap it.
    part, answer = _find_trimmed_part(
        segmenter.excluding([]), scene, edit.mask - protected, edit.clicks, click, clicked_stroke
    )
    min_area = compute_speck_area(edit.mask.area)
    mask = subtract_without_remnants(edit.mask, part, [], answer.view.sliver_radius, min_piece_area=min_area)
    mask |= edit.mask & protected
    return Edit(mask, protected | (clicked_stroke & mask), answer.score, (*edit.clicks, click))


def _find_trimmed_part(
    segmenter: Segmenter, scene: Scene, mask: Mask, earlier_clicks: Sequence[Point], click: Point, stroke: Mask
) -> tuple[Mask, Answer]:
    """People click the middle of what they want removed, so prefer a large part in whose middle `click` lies."""
    anchors, before = _find_anchors(mask, click), segmenter.assume(scene, mask)

    def score_part(part: Mask) -> float:
        if not _FORCED_PART_CELLS / math.prod(before.view.scale) < part.area < _MAX_PART_SHARE * mask.area:
            return 0
        depths = depth(part.bits)
        centrality = float(depths[click.window.relative_to(part.window).slices].item() / depths.max())
        return centrality**2 * math.sqrt(part.area) if centrality >= _MIN_CENTRALITY else 0

    parts = []
    for anchor_count in _ANCHOR_COUNTS:
        answer = segmenter.correct(scene, [*anchors[:anchor_count], *earlier_clicks, click], before)
        parts.append(find_component(mask - answer.mask, click, answer.view.sliver_radius))
        if score_part(parts[-1]):
            break
    # The part can also be what a positive click there would select.
    selections = segmenter.predict_alternatives(scene, click, answer.view)
    parts += [stroke, *(find_component(mask & it, click, answer.view.sliver_radius) for it in selections)]
    best = max(parts, key=score_part)
    return best if score_part(best) else parts[0] | _find_protrusion(mask, click), answer


def _find_protrusion(mask: Mask, click: Point) -> Mask:
    """Return the part at `click` that is under half as thick as the rest of `mask`, such as a tail."""
    depths = depth(mask.bits)
    half_width = depths[_compute_distances(mask, click) <= depths + 1].max()
    if not (core := depths > 2 * half_width).any():
        return NO_MASK
    thin = Mask.from_bits(mask.bits & (distances(~core) > 2 * half_width + 1), *mask.window[:2])
    protrusion = find_component(thin, click, sliver_radius=1)
    return protrusion if protrusion.area < _MAX_PROTRUSION_SHARE * mask.area else NO_MASK


def _find_anchors(mask: Mask, click: Point) -> list[Point]:
    """Return points that surely stay: deep in `mask`, and far from `click` and from each other."""
    anchors, depths, weights = [], depth(mask.bits), _compute_distances(mask, click)
    for _ in range(max(_ANCHOR_COUNTS)):
        anchor = find_peak(depths * weights, mask.window)
        if mask.contains(anchor.x, anchor.y) and anchor.window != click.window:
            anchors.append(anchor)
        weights = np.minimum(weights, _compute_distances(mask, anchor))
    return anchors


def _compute_distances(mask: Mask, point: Point) -> Floats:
    """Return the distance to `point` from each pixel of the mask's window."""
    rows, columns = np.ogrid[mask.window.slices]
    across, down = np.float32(columns + 0.5 - point.x), np.float32(rows + 0.5 - point.y)
    return np.asarray(np.sqrt(across**2 + down**2), np.float32)
