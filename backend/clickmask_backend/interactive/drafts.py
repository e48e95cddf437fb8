"""Waits for the draft that holds a prompt. That proves whose draft it is, and that its pixels are current."""

from cachetools.func import ttl_cache

from clickmask.errors import UpstreamError
from clickmask.labelstudio.client import LabelStudio
from clickmask.labelstudio.messages import Drawing, parse_message
from clickmask_backend.patience import Patience

_TIMEOUT_SECONDS = 8  # The editor saves a draft 5 s after a change.
_POLL_SECONDS = 0.2


def wait_for_draft(label_studio: LabelStudio, task_id: int, prompt_id: str, deadline: Patience) -> Drawing:
    deadline = deadline.at_most(_TIMEOUT_SECONDS)
    while True:
        if draft := next(
            (draft for draft in _fetch_drafts(label_studio, task_id) if draft.has_region(prompt_id)), None
        ):
            return draft
        if not deadline.pause(_POLL_SECONDS):
            raise UpstreamError(f"Label Studio saved no draft with this click within {_TIMEOUT_SECONDS} s.")


@ttl_cache(ttl=_POLL_SECONDS)
def _fetch_drafts(label_studio: LabelStudio, task_id: int) -> list[Drawing]:
    """All clicks that wait on a task share one poll. The cache also merges concurrent calls."""
    drafts = label_studio.call("GET", f"/api/tasks/{task_id}/drafts", timeout=5)
    return [parse_message(draft, Drawing) for draft in drafts]
