"""Groups a request's prompts into gestures.

The points of a request may correct a box, reopen an accepted mask, or belong to several objects because they were
clicked before a response arrived.
"""

import math
from itertools import pairwise

from clickmask.errors import InputError
from clickmask.geometry import Window
from clickmask.labelstudio.config import Shape
from clickmask.labelstudio.messages import MAX_POINTS
from clickmask.labelstudio.regions import Region
from clickmask_backend.interactive.editor_state import EditorState
from clickmask_backend.interactive.gestures import Gesture, GestureSegmenter, is_retry
from clickmask_backend.interactive.journal import Suggestion

_MIN_REACTION_SECONDS = 1  # A prompt that follows a response sooner was probably drawn before the mask showed.
_MIN_HAND_EDIT_SECONDS = 2  # To accept a mask, brush it, and return to the point tool.
_MAX_EDIT_PAUSE_SECONDS = 5  # In a longer pause between two points, the labeler may have brushed the region.
_REOPENED_SECONDS = 15  # With auto-accept, how long a reopened region waits for the next point.
_IDENTICAL_IOU, _SIMILAR_IOU = 0.9, 0.5


class GestureResolver:
    """`awaited_prompt` is set if the draft that holds that prompt could change the gestures."""

    def __init__(self, segmenter: GestureSegmenter) -> None:
        self.awaited_prompt: Region | None = None
        self._segmenter = segmenter
        self._state: EditorState = segmenter.state
        self._gestures: list[Gesture] = []  # The one with the latest prompt is last.

    def resolve_gestures(self) -> list[Gesture]:
        if self._state.newest.shape is Shape.RECTANGLE:
            self._resolve_boxes()
        else:
            self._resolve_points(self._state.pending_points)
        for gesture in self._gestures[:-1]:
            gesture.previous_id = self._find_previous_id(gesture)
        return self._gestures

    def _find_previous_id(self, gesture: Gesture) -> str | None:
        """The tick on the canvas may have accepted that suggestion, and a second ID would duplicate it."""
        record, prompt_ids = self._state.get_record(gesture.prompts[-1]), [prompt.id for prompt in gesture.prompts]
        if not record or self._state.now - (record.answered_at or 0) > _MIN_HAND_EDIT_SECONDS:
            return None
        return next((it.region_id for it in record.suggestions if it.prompt_ids == prompt_ids), None)

    def _resolve_boxes(self) -> None:
        """An earlier box is replaced, unless it is another object whose mask the labeler has not seen."""
        boxes = [region for region in self._state.context if region.shape is Shape.RECTANGLE]
        unseen = [boxes[-1]]
        for previous, box in reversed(list(pairwise(boxes))):
            if self._state.compute_reaction_seconds(previous, box) >= _MIN_REACTION_SECONDS:
                break
            window = self._state.get_prompt(previous).window
            if not any(window.contains(*self._state.get_prompt(later).window.centre) for later in unseen):
                unseen.insert(0, previous)
        for box in unseen:
            self._gestures.append(Gesture([box], earlier=tuple(self._gestures)))
            for region in self._state.initial_objects:  # It is a duplicate unless the labeler has deleted the region.
                is_boxed = is_retry([self._state.get_prompt(box)], self._state.get_mask(region))
                if is_boxed and region.labels and self._state.matches_label(region.labels):
                    self._await_draft(box)

    def _resolve_points(self, points: list[Region]) -> None:
        if len(points) > MAX_POINTS:
            raise InputError(f"An object takes at most {MAX_POINTS} points. Accept or reject its mask.")
        if box := self._find_corrected_box(points[0]):
            self._gestures.append(Gesture([box, points[0]]))
        unassigned: list[Region] = []  # Negative points say nothing until there is an object.
        for point in points[bool(box) :]:
            if not (gesture := self._assign_point(point)):
                unassigned.append(point)
                continue
            if gesture.region or gesture.inherited_id:
                self._require_current_pixels(gesture, point)
            gesture.prompts += [point, *(() if gesture.region else unassigned)]
            unassigned.clear()
            self._gestures = [*(it for it in self._gestures if it is not gesture), gesture]

    def _assign_point(self, point: Region) -> Gesture | None:
        if gesture := next((it for it in self._gestures if self._state.were_grouped(it.prompts[0], point)), None):
            return gesture
        return self._assign_positive(point) if self._state.get_point(point).positive else self._assign_negative(point)

    def _require_current_pixels(self, gesture: Gesture, point: Region) -> None:
        """Replacing a region from an older draft would discard the strokes since."""
        is_paused = (
            bool(gesture.prompts) and _MAX_EDIT_PAUSE_SECONDS < self._get_reaction_seconds(gesture, point) < math.inf
        )
        if gesture.region and (is_paused or not gesture.prompts):
            gesture.required_prompt = point
            if not self._state.is_saved(point):
                self.awaited_prompt = point
        elif is_paused:
            self._await_draft(point)

    def _find_corrected_box(self, point: Region) -> Region | None:
        """A box and points never arrive together, so the box comes from the draft."""
        state, click = self._state, self._state.get_point(point)
        if any(_add_margin(box).contains(click.x, click.y) for box in state.unsaved_boxes):
            self._await_draft(point)
        if not (box := state.pending_box):
            return None
        window = state.get_prompt(box).window
        if not _add_margin(window).contains(click.x, click.y):
            return None
        if state.is_saved(point):
            return box
        # Points that the draft has and the editor has not were cleared since, and the box with them.
        context_ids = {prompt.id for prompt in state.context}
        is_cleared = any(
            region.shape is Shape.KEYPOINT and region.labels == point.labels and region.id not in context_ids
            for region in state.draft_regions
        )
        if is_cleared or not window.contains(click.x, click.y):
            self._await_draft(point)
        return None if is_cleared else box

    def _assign_positive(self, point: Region) -> Gesture:
        if region := self._state.find_editable_object(point, self._state.accepted_objects):
            return self._reopen_region(region)
        if not self._gestures:
            return self._start_gesture(point)
        current = self._gestures[-1]
        return self._find_owner(point) or (current if self._continues(current, point) else self._start_gesture(point))

    def _assign_negative(self, point: Region) -> Gesture | None:
        region = self._state.find_editable_object(point, self._state.accepted_objects)
        if not self._gestures:
            if not region:
                self._await_draft(point)
            return self._reopen_region(region) if region else None
        current = self._gestures[-1]
        if len(self._gestures) > 1 and (owner := self._find_owner(point)):
            return owner
        # While a new object shows, a negative point on an accepted one only says that it is not part of it.
        is_trim = current.region is not None or self._get_reaction_seconds(current, point) <= 0
        return self._reopen_region(region) if region and is_trim else current

    def _find_owner(self, point: Region) -> Gesture | None:
        click = self._state.get_point(point)
        masks = ((gesture, self._segmenter.segment_gesture(gesture).mask) for gesture in reversed(self._gestures))
        return next((gesture for gesture, mask in masks if mask.contains(click.x, click.y)), None)

    def _continues(self, gesture: Gesture, point: Region) -> bool:
        """Whether a positive `point` outside the gesture's mask adds to it."""
        if self._segmenter.is_reopening(gesture):
            return True
        reaction_seconds = self._get_reaction_seconds(gesture, point)
        if reaction_seconds <= 0 and not gesture.region:
            return False
        is_trim = not any(self._state.get_prompt(prompt).positive for prompt in gesture.prompts)
        if reaction_seconds < _MIN_REACTION_SECONDS or is_trim:
            return not self._segmenter.is_separate_object(gesture, point)
        if self._is_undecided(point) and not gesture.region and self._segmenter.is_separate_object(gesture, point):
            self._await_draft(point)  # The tick on the canvas accepts a mask and leaves its prompts.
        return True

    def _reopen_region(self, region: Region) -> Gesture:
        existing = (gesture for gesture in self._gestures if gesture.region is region)
        return next(existing, None) or Gesture(region=region, earlier=tuple(self._gestures))

    def _start_gesture(self, point: Region) -> Gesture:
        """For a positive point outside the draft's regions. The editor may hold regions that the draft lacks."""
        state, record = self._state, self._state.get_record(point)
        gesture = Gesture(inherited_id=record.reopened_id if record else None, earlier=tuple(self._gestures))
        if self._is_undecided(point) and self._check_unsaved_regions(gesture, point):
            return gesture
        if (reopened := self._find_reopened(point)) and not self._segmenter.is_apart(reopened.mask, point):
            if region := next((it for it in state.accepted_objects if it.id == reopened.region_id), None):
                return self._reopen_region(region)
            self._await_draft(point)
        return gesture

    def _check_unsaved_regions(self, gesture: Gesture, point: Region) -> bool:
        """Await the draft if `point` may reopen a region. Return whether it is in a suggestion of its label."""
        state, click = self._state, self._state.get_point(point)
        trial = Gesture([point], earlier=gesture.earlier)
        under = [pair for pair in state.unsaved_suggestions.values() if pair[0].mask.contains(click.x, click.y)]
        if state.find_editable_object(point, state.initial_objects):
            self._await_draft(point)
        for suggestion, record in (pair for pair in under if state.matches_label(pair[0].labels)):
            # Either a retry after a rejection, or a click that reopens an accepted mask.
            iou = self._segmenter.segment_gesture(trial).mask.iou(suggestion.mask)
            is_edit = any(region.id == suggestion.region_id for region in state.accepted_objects)
            is_recent = state.now - (record.answered_at or 0) < _MIN_HAND_EDIT_SECONDS
            if iou >= _IDENTICAL_IOU and is_recent and not is_edit:
                gesture.inherited_id = suggestion.region_id  # This response is right in both cases.
            elif iou >= _SIMILAR_IOU or is_edit or len(suggestion.prompt_ids) > 1:
                self._await_draft(point)
            return True
        # The same object under another label has probably been relabeled.
        others = [
            *(it.mask for it, _ in under),
            *map(state.get_mask, state.list_objects_under(point, state.accepted_objects)),
        ]
        if any(self._segmenter.segment_gesture(trial).mask.iou(mask) >= _IDENTICAL_IOU for mask in others):
            self._await_draft(point)
        return False

    def _find_reopened(self, point: Region) -> Suggestion | None:
        """Auto-accept deletes the point that reopened a region, so the next point arrives alone."""
        record = self._state.get_record(point)
        earlier = [it for it in self._state.records if record and it.received_at < record.received_at]
        if self._gestures or not record or not earlier:
            return None
        previous = earlier[-1]
        is_recent = record.received_at - (previous.answered_at or 0) < _REOPENED_SECONDS
        reopened = (it for it in previous.suggestions if it.region_id == previous.reopened_id)
        return next((it for it in reopened if is_recent and self._state.matches_label(it.labels)), None)

    def _get_reaction_seconds(self, gesture: Gesture, point: Region) -> float:
        return self._state.compute_reaction_seconds(gesture.prompts[-1], point)

    def _is_undecided(self, point: Region) -> bool:
        """Whether neither the draft nor an earlier response has settled what `point` means."""
        record = self._state.get_record(point)
        return not self._state.is_saved(point) and not (record and record.answered_at)

    def _await_draft(self, point: Region) -> None:
        if self._is_undecided(point):
            self.awaited_prompt = point


def _add_margin(box: Window) -> Window:
    return box.grown(max(box.size) // 4)
