"""Turns a gesture, which is the prompts for one region, into that region's mask."""

import secrets
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from clickmask.geometry import NO_MASK, Mask
from clickmask.labelstudio.config import Shape
from clickmask.labelstudio.messages import MAX_POINTS
from clickmask.labelstudio.regions import Region
from clickmask.prompts import Box, Point, Prompt
from clickmask.segmentation import editing, separation
from clickmask.segmentation.scene import Scene
from clickmask.segmentation.segmenter import Segmenter
from clickmask_backend.interactive.editor_state import EditorState

_BOXED_SHARE = 0.8


@dataclass(eq=False)
class Gesture:
    prompts: list[Region] = field(default_factory=list)
    region: Region | None = None  # The accepted region that it edits.
    inherited_id: str | None = None  # Of an identical suggestion, which may have been accepted.
    previous_id: str | None = None  # Of the last response's suggestion, if the gesture has not changed since.
    earlier: Sequence[Gesture] = ()  # The request's gestures before this one.
    required_prompt: Region | None = None  # `region` may be replaced only from a draft that holds this prompt.
    new_id: str = field(default_factory=lambda: secrets.token_hex(5))

    @property
    def region_id(self) -> str:
        """A new object otherwise gets a new ID: the last suggestion may have been accepted and brushed since."""
        return self.region.id if self.region else self.inherited_id or self.previous_id or self.new_id


@dataclass(frozen=True)
class GestureMask:
    mask: Mask
    score: float
    hand_edits: Mask = NO_MASK
    is_redrawn: bool = False  # Whether the model's mask replaces a rough stroke.


class GestureSegmenter:
    def __init__(self, segmenter: Segmenter, scene: Scene, state: EditorState) -> None:
        self.state = state
        self._segmenter = segmenter
        self._scene = scene
        self._outputs: dict[Hashable, GestureMask] = {}

    def segment_gesture(self, gesture: Gesture) -> GestureMask:
        key = (gesture, *(len(it.prompts) for it in (*gesture.earlier, gesture)))
        if key not in self._outputs:
            self._outputs[key] = self._compute_mask(gesture)
        return self._outputs[key]

    def is_reopening(self, gesture: Gesture) -> bool:
        """Whether the gesture has only selected an existing region, with a positive point inside it."""
        if len(gesture.prompts) > 1 or not gesture.region:
            return len(gesture.prompts) == 1 and gesture.inherited_id is not None
        unchanged = self.state.get_mask(gesture.region).fingerprint
        return (
            self.state.get_point(gesture.prompts[0]).positive
            and self.segment_gesture(gesture).mask.fingerprint == unchanged
        )

    def is_separate_object(self, gesture: Gesture, point: Region) -> bool:
        """Whether `point` is on an object that does not touch the gesture's mask."""
        if gesture.region:
            return self.is_apart(self.segment_gesture(gesture).mask, point)
        prompts, click = list(map(self.state.get_prompt, gesture.prompts)), self.state.get_point(point)
        segmenter = self._exclude_neighbors(replace(gesture, prompts=[*gesture.prompts, point]))
        return separation.is_apart_from_prompts(segmenter, self._scene, prompts, click)

    def is_apart(self, mask: Mask, point: Region) -> bool:
        click = self.state.get_point(point)
        return separation.is_apart_from_mask(self._segmenter, self._scene, mask, click, self._scene.size.window)

    def prefetch_crop(self, gesture: Gesture) -> None:
        """Queue the crop that a correction of a new object will probably need."""
        segmenter, prompts = self._exclude_neighbors(gesture), list(map(self.state.get_prompt, gesture.prompts))
        segmenter.expect_correction(self._scene, prompts, segmenter.segment(self._scene, prompts))

    def list_retried_ids(self, gesture: Gesture) -> set[str]:
        """Return the prompts of the unsaved suggestions that `gesture` is another attempt at."""
        prompts = list(map(self.state.get_prompt, gesture.prompts))
        return {
            record.prompt_id
            for suggestion, record in self.state.unsaved_suggestions.values()
            if len(record.suggestions) == 1 and self.state.matches_label(suggestion.labels)
            if is_retry(prompts, suggestion.mask)
        }

    def _compute_mask(self, gesture: Gesture) -> GestureMask:
        segmenter, state = self._exclude_neighbors(gesture), self.state
        if not (region := gesture.region):
            answer = segmenter.segment(self._scene, list(map(state.get_prompt, gesture.prompts)))
            return GestureMask(answer.mask, answer.score)
        mask, clicks = state.get_mask(region), list(map(state.get_point, gesture.prompts))
        hand_edits = self._find_hand_edits(region, segmenter)
        may_be_stroke = self._may_be_stroke(region) and (hand_edits - mask).is_empty and _is_aimed_at(clicks[:1], mask)
        if may_be_stroke and (start := editing.stroke_prompts(segmenter, self._scene, mask, clicks[0])):
            answer = segmenter.segment(self._scene, [*start, *clicks[1:]])
            return GestureMask(answer.mask, answer.score, is_redrawn=True)
        edit = editing.edit_mask(segmenter, self._scene, mask, clicks, hand_edits)
        return GestureMask(edit.mask, edit.score, edit.hand_edits)

    def _exclude_neighbors(self, gesture: Gesture) -> Segmenter:
        """Return a segmenter that keeps off other objects, except those that the gesture is aimed at."""
        state, neighbors = self.state, {}
        prompts = list(map(state.get_prompt, gesture.prompts))
        points = [prompt for prompt in prompts if isinstance(prompt, Point)]
        for region in state.accepted_objects:
            # A box may be inside a region of another label. Around one of its own label, it would duplicate it.
            has_same_label = region.labels and state.matches_label(region.labels)
            if not _is_aimed_at(points if has_same_label else prompts, mask := state.get_mask(region)):
                neighbors[region.id] = mask
        unconfirmed = {it.id: state.get_mask(it) for it in state.initial_objects if self._is_probably_shown(it)}
        own_ids = {prompt.id for prompt in gesture.prompts}
        suggestions = (it for it, _ in state.unsaved_suggestions.values() if own_ids.isdisjoint(it.prompt_ids))
        unconfirmed |= {suggestion.region_id: suggestion.mask for suggestion in suggestions}
        unconfirmed |= {it.region_id: self.segment_gesture(it).mask for it in gesture.earlier}
        neighbors |= {
            region_id: NO_MASK if is_retry(prompts, mask) else mask for region_id, mask in unconfirmed.items()
        }
        neighbors.pop(gesture.region_id, None)
        return self._segmenter.excluding(list(neighbors.values()))

    def _is_probably_shown(self, region: Region) -> bool:
        """Predictions of other models are hidden unless the project selects their version."""
        return "prelabel" in (region.main.meta or {}) or self._is_submitted(region)

    def _may_be_stroke(self, region: Region) -> bool:
        return region.is_hand_drawn and region.shape is not Shape.POLYGON and not self._is_submitted(region)

    def _is_submitted(self, region: Region) -> bool:
        return any(submitted.id == region.id for submitted in self.state.submitted_regions)

    def _find_hand_edits(self, region: Region, segmenter: Segmenter) -> Mask:
        """A submit merges strokes into the mask, and a bitmask has none. Those edits show against the model's mask."""
        size = self.state.size
        if not (recorded := region.read_hand_edits(size)).is_empty or region.is_models_outline(size):
            return recorded
        prompts = region.read_prompts(size)[:MAX_POINTS]
        return editing.infer_hand_edits(segmenter, self._scene, self.state.get_mask(region), prompts)


def _is_aimed_at(prompts: Sequence[Prompt], mask: Mask) -> bool:
    """Whether `mask` holds a positive point or the centre of a box."""
    return any(prompt.positive and mask.contains(*prompt.window.centre) for prompt in prompts)


def is_retry(prompts: Sequence[Prompt], mask: Mask) -> bool:
    """Whether `prompts` select the object of `mask` again, as they would after its rejection."""
    windows = (prompt.window & mask.window for prompt in prompts if isinstance(prompt, Box))
    return _is_aimed_at(prompts, mask) or any(mask.within(it).sum() >= _BOXED_SHARE * mask.area for it in windows)
