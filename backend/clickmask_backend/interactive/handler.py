"""From a request with prompts to the regions of its response."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, replace

from cachetools.func import ttl_cache
from redis import Redis

from clickmask.errors import ClickmaskError
from clickmask.images.source import ImageSource
from clickmask.labelstudio.client import LabelStudio
from clickmask.labelstudio.config import LabelingConfig, Shape
from clickmask.labelstudio.messages import Context, Drawing, Task, project_number
from clickmask.labelstudio.regions import Region, group_regions
from clickmask_backend.interactive import causes
from clickmask_backend.interactive.drafts import wait_for_draft
from clickmask_backend.interactive.editor_state import EditorState
from clickmask_backend.interactive.gestures import GestureSegmenter
from clickmask_backend.interactive.journal import Journal, PromptRecord
from clickmask_backend.interactive.resolver import GestureResolver
from clickmask_backend.interactive.response import Response, build_response
from clickmask_backend.model import ModelLoader
from clickmask_backend.patience import Patience
from clickmask_backend.scenes import Scenes
from clickmask_backend.served import ServedModels

log = logging.getLogger(__name__)

_PROJECT_TTL_SECONDS = 60
_ANONYMOUS_SECONDS = 7


@dataclass(frozen=True)
class InteractiveHandler:
    loader: ModelLoader
    served: ServedModels
    scenes: Scenes
    label_studio: LabelStudio
    redis: Redis

    def handle_request(
        self, project: str, task: Task, context: Context, config: LabelingConfig, deadline: Patience
    ) -> Response:
        prompts = [region for region in group_regions(context.result or ()) if not region.has_pixels]
        if not prompts:
            return Response({"result": []}, causes.explain_unsupported_prompt(context))
        newest = prompts[-1]
        prompts, (tag, index) = [it for it in prompts if it.image == newest.image], newest.image
        target = config.target(tag, newest.labels)
        source = ImageSource(project, task.id, config.image_url(tag, index, task.data))

        # Recorded before any wait, so that a concurrent request sees that this one is unanswered.
        draft, journal = _select_draft(task, prompts), Journal(self.redis, source, newest.image)
        record = PromptRecord(
            prompt_id=newest.id,
            user=draft.user if draft else None,
            received_at=time.time(),
            superseded_ids={prompt.id for prompt in prompts[:-1]},
        )
        is_from_editor = _is_from_editor(task, newest)
        records = journal.save_record(record) if is_from_editor else []

        model = self.loader.wait(deadline)
        scene = self.scenes.open(source, newest.shown_size, model, deadline)
        version, segmenter = self.served.segmenter(project, model)
        state = EditorState(
            size=scene.size,
            target=target,
            prompt_controls=config.list_prompt_controls(tag),
            context=prompts,
            draft=draft,
            annotations=task.annotations or (),
            initial_result=self._find_initial_result(project, task) if is_from_editor and not draft else (),
            records=self._select_own_records(project, records, draft),
            now=record.received_at,
        )
        segmenter = segmenter.labeled(next(iter(target.labels), None))
        gesture_segmenter = GestureSegmenter(segmenter, scene, state)
        resolver, draft_error = GestureResolver(gesture_segmenter), None
        gestures = resolver.resolve_gestures()
        if awaited := resolver.awaited_prompt:
            try:
                draft = wait_for_draft(self.label_studio, task.id, awaited.id, deadline)
            except ClickmaskError as error:
                log.warning("No draft for a click on task %d: %s", task.id, draft_error := error)
            else:
                records = records and journal.save_record(record)  # Concurrent requests can arrive in any order.
                gesture_segmenter = GestureSegmenter(segmenter, scene, replace(state, draft=draft, records=records))
                gestures = GestureResolver(gesture_segmenter).resolve_gestures()

        response = build_response(gestures, gesture_segmenter, version, record, draft_error)
        if is_from_editor:
            journal.finish_record(record, {prompt.id for prompt in prompts})
        return response

    def _find_initial_result(self, project: str, task: Task) -> list[object]:
        """Return what the editor opens a task with: the annotation of a completed task, or else its predictions."""
        annotations = [annotation for annotation in task.annotations or () if not annotation.was_cancelled]
        if annotations and len(annotations) >= _fetch_overlap(self.label_studio, project_number(project)):
            return annotations[-1].result or []
        return [entry for prediction in task.predictions or () for entry in prediction.result or ()]

    def _select_own_records(
        self, project: str, records: list[PromptRecord], draft: Drawing | None
    ) -> list[PromptRecord]:
        """A labeler is anonymous only until their first draft, so an older anonymous record is probably another's."""
        oldest = time.time() - _ANONYMOUS_SECONDS
        foreign = [
            record
            for record in records
            if record.user is None and (record.answered_at or oldest) < oldest
            if not (draft and draft.has_region(record.prompt_id))
        ]
        if foreign and _fetch_overlap(self.label_studio, project_number(project)) > 1:
            return [record for record in records if record not in foreign]
        return records


@ttl_cache(ttl=_PROJECT_TTL_SECONDS)
def _fetch_overlap(label_studio: LabelStudio, project_id: int) -> int:
    """Return how many annotations complete a task. Until then, a labeler does not see the others'."""
    with suppress(ClickmaskError):
        return label_studio.project_info(project_id).maximum_annotations or 1
    return 1


def _select_draft(task: Task, prompts: list[Region]) -> Drawing | None:
    """Label Studio sends only the caller's drafts: one for each annotation that they have changed."""
    return max(
        (task.drafts or ()) if prompts[-1].id else (),  # No draft can hold a prompt without an ID.
        key=lambda draft: (any(draft.has_region(it.id) for it in prompts), str(draft.updated_at or "")),
        default=None,
    )


def _is_from_editor(task: Task, prompt: Region) -> bool:
    """Other clients accept nothing, so their earlier masks must not affect their later ones."""
    is_smart = prompt.shape is Shape.RECTANGLE or prompt.main.is_positive is not None
    return task.drafts is not None and bool(prompt.id) and is_smart
