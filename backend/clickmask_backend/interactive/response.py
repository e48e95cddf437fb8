"""Writes a request's gestures as a prediction."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from clickmask.errors import ClickmaskError
from clickmask.labelstudio.config import Shape
from clickmask.labelstudio.results import Canvas, Json, rewrite_mask, write_mask, write_meta, write_prompt_removal
from clickmask_backend.interactive import causes
from clickmask_backend.interactive.editor_state import EditorState
from clickmask_backend.interactive.gestures import Gesture, GestureMask, GestureSegmenter
from clickmask_backend.interactive.journal import PromptRecord, Suggestion


class Response(NamedTuple):
    prediction: Json
    failure_cause: str | None  # Why the newest prompt has no region, and the remediation.


def build_response(
    gestures: Sequence[Gesture],
    segmenter: GestureSegmenter,
    version: str,
    record: PromptRecord,
    draft_error: ClickmaskError | None,
) -> Response:
    """Return the response, and complete `record` with it."""
    state, result = segmenter.state, []
    cause: str | None = causes.explain_unassigned_point(state, draft_error) if not gestures else None
    for gesture in gestures:
        if gesture.required_prompt and not state.is_saved(gesture.required_prompt):
            cause = causes.explain_missing_draft(draft_error)  # Replacing the region could discard unsaved edits.
        elif (output := segmenter.segment_gesture(gesture)).mask.is_empty:
            cause = causes.explain_empty_mask(gesture)
        else:
            result += _write_region(gesture, output, state, version)
            _record_suggestion(record, gesture, output, segmenter)
    if gestures and not gestures[-1].region:
        segmenter.prefetch_crop(gestures[-1])
    if state.newest.shape is Shape.RECTANGLE:
        record.box = state.get_prompt(state.newest).window
    record.answered_at = time.time()
    if not result:
        return Response({"result": [], "model_version": version}, cause)
    removals = list(map(write_prompt_removal, state.orphaned_prompts))
    return Response({"result": result + removals, "model_version": version, "score": result[-1]["score"]}, cause)


def _write_region(gesture: Gesture, output: GestureMask, state: EditorState, version: str) -> list[Json]:
    meta = write_meta(version, [(prompt.id, state.get_prompt(prompt)) for prompt in gesture.prompts], state.size)
    if not gesture.region:
        canvas = Canvas(state.newest.main.to_name, state.newest.main.item_index, state.size)
        return write_mask(output.mask, output.score, meta, state.target, canvas, gesture.region_id)
    return rewrite_mask(
        gesture.region,
        output.mask,
        output.score,
        meta,
        state.size,
        default_labels=state.target.labels,
        hand_edits=output.hand_edits,
        is_redrawn=output.is_redrawn,
    )


def _record_suggestion(
    record: PromptRecord, gesture: Gesture, output: GestureMask, segmenter: GestureSegmenter
) -> None:
    target = segmenter.state.target
    if target.drawing.shape is Shape.RECTANGLE:  # An accepted box has no pixels to reopen or to keep off.
        return
    prompt_ids = [prompt.id for prompt in gesture.prompts]
    labels, runs = (
        target.labels or (gesture.region.labels if gesture.region else ()),
        Suggestion.encode_runs(output.mask),
    )
    record.suggestions.append(Suggestion(region_id=gesture.region_id, labels=labels, prompt_ids=prompt_ids, runs=runs))
    record.superseded_ids |= ({*prompt_ids} | segmenter.list_retried_ids(gesture)) - {record.prompt_id}
    record.reopened_id = gesture.region_id if segmenter.is_reopening(gesture) else None
