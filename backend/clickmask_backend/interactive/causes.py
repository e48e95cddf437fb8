"""Why a prompt got no mask, and the remediation. Label Studio shows neither, so they go to the status page."""

from clickmask.errors import ClickmaskError
from clickmask.labelstudio.messages import Context
from clickmask_backend.interactive.editor_state import EditorState
from clickmask_backend.interactive.gestures import Gesture


def explain_unsupported_prompt(context: Context) -> str | None:
    """Return None for an empty `context`, which the editor sends when it deletes prompts."""
    if not context.result:
        return None
    entry = context.result[-1]
    return (
        f"The control {entry.from_name[:100]!r} sent a prompt of type {entry.type[:100]!r}, and only points and boxes "
        'are supported. Use the point or rectangle tool, and set smart="false" on that control.'
    )


def explain_unassigned_point(state: EditorState, draft_error: ClickmaskError | None) -> str:
    """For a negative point that is on no mask that it can trim."""
    point = state.newest
    if under := state.list_objects_under(point, state.accepted_objects):
        if state.matches_label(labels := under[-1].labels):
            return "A negative point is on a read-only region, which clicks do not change."
        return (
            f"A negative point with the label {', '.join(point.labels)!r} is on a mask with the label "
            f"{', '.join(labels)!r}. Select the mask's label to trim it."
        )
    if point.main.is_positive is not False:
        return (
            f"An object cannot start with the tool {point.main.from_name[:100]!r}, whose points are negative. Select "
            "the other point tool. If the editor selects this one on each task, run `clickmask connect PROJECT`."
        )
    if draft_error:
        return explain_missing_draft(draft_error)
    return "A negative point is on no mask. Start an object with a click without Alt."


def explain_missing_draft(error: ClickmaskError | None) -> str:
    cause = f"{error} " if error else ""
    return (
        f"Changing a mask needs the labeler's current draft. {cause}Click again. After a validation warning Label "
        "Studio saves no drafts: then submit the task and open it again, because a reload would lose work."
    )


def explain_empty_mask(gesture: Gesture) -> str:
    if gesture.region:
        return "The negative points remove the whole mask. To delete a region, select it and press Backspace."
    return (
        "The box holds no object that is not labeled yet. Draw it around another object, "
        "or Ctrl-click inside an accepted mask to change that."
    )
