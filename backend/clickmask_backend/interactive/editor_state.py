"""What is known of the labeler's editor. A request holds only the prompts of one tool and one label."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from clickmask.errors import InputError
from clickmask.geometry import NO_MASK, Mask, Size, Window
from clickmask.labelstudio.config import Control, Shape, Target
from clickmask.labelstudio.messages import Drawing
from clickmask.labelstudio.regions import Region, read_regions
from clickmask.prompts import Point, Prompt
from clickmask_backend.interactive.journal import PromptRecord, Suggestion

_DRAFT_LATENCY_SECONDS = 0.5  # From the editor serializing a draft to Label Studio storing it.
_MAX_UNSAVED_SECONDS = 30  # A draft is due after 5 s, but every brush stroke restarts that timer.


@dataclass(frozen=True)
class EditorState:
    """The regions on one image, from the request, the labeler's draft and the journal."""

    size: Size
    target: Target
    prompt_controls: Sequence[Control]
    context: Sequence[Region]  # The request's prompts, oldest first.
    draft: Drawing | None
    annotations: Sequence[Drawing]
    initial_result: Sequence[object]  # What the editor probably opened with. It counts until there is a draft.
    records: Sequence[PromptRecord]  # Those that may be this labeler's, oldest first.
    now: float

    @property
    def newest(self) -> Region:
        return self.context[-1]

    @cached_property
    def draft_regions(self) -> list[Region]:
        return self._read_image_regions(self.draft.result if self.draft else None)

    @cached_property
    def submitted_regions(self) -> list[Region]:
        return [region for annotation in self.annotations for region in self._read_image_regions(annotation.result)]

    @cached_property
    def initial_objects(self) -> list[Region]:
        return [] if self.draft else [it for it in self._read_image_regions(self.initial_result) if it.is_object]

    @cached_property
    def accepted_objects(self) -> list[Region]:
        return [region for region in self.draft_regions if region.is_object]

    @cached_property
    def consumed_ids(self) -> set[str]:
        """The prompts that went into an accepted region, or that were submitted."""
        ids = {it for region in self.draft_regions + self.submitted_regions for it in region.prompt_ids}
        return ids | {region.id for region in self.submitted_regions}

    @cached_property
    def pending_box(self) -> Region | None:
        """The draft's last box prompt of the selected label, unless its mask was accepted."""
        boxes = [it for it in self.draft_regions if self._is_box_prompt(it) and it.labels == self.newest.labels]
        return boxes[-1] if boxes and boxes[-1].id not in self.consumed_ids else None

    @cached_property
    def pending_points(self) -> list[Region]:
        """The context's points, less those of an accepted mask, those restored by a reload and those before a box."""
        stale_ids = set(self.consumed_ids)
        for index, region in enumerate(self.draft_regions):
            if self._is_box_prompt(region) and region.labels == self.newest.labels:
                stale_ids |= {earlier.id for earlier in self.draft_regions[:index]}
        earlier = (it for it in self.context[:-1] if it.shape is Shape.KEYPOINT and it.id not in stale_ids)
        return [*(point for point in earlier if not self._is_restored(point)), self.newest]

    @cached_property
    def orphaned_prompts(self) -> list[Region]:
        """Prompts that a reload restored as ordinary regions, so that accepting no longer deletes them."""
        prompt_only = {control.name for control in self.prompt_controls if control.is_smart_only}
        earlier = {it.id: it for it in self.context[:-1] if self.is_saved(it)}
        return [
            region
            for region in ({it.id: it for it in self.draft_regions} | earlier).values()
            if region.main.from_name in prompt_only and region.id != self.newest.id
            if self._is_restored(region) or (region.shape is Shape.RECTANGLE and region.id in earlier)
        ]

    @cached_property
    def unsaved_records(self) -> list[PromptRecord]:
        """Earlier requests whose suggestions may have been accepted since the draft was saved."""
        if any(map(self.is_saved, self.pending_points)):
            return []
        context_ids = {prompt.id for prompt in self.context}
        superseded_ids = {
            it for record in self.records if record.prompt_id not in context_ids for it in record.superseded_ids
        }
        saved_at = self.draft.updated_at.timestamp() if self.draft and self.draft.updated_at else 0
        return [
            record
            for record in self.records
            if record.prompt_id not in context_ids | superseded_ids | self.consumed_ids
            if (answered_at := record.answered_at or record.received_at) > self.now - _MAX_UNSAVED_SECONDS
            if record.prompt_id in self._draft_ids or answered_at > saved_at - _DRAFT_LATENCY_SECONDS
        ]

    @cached_property
    def unsaved_suggestions(self) -> dict[str, tuple[Suggestion, PromptRecord]]:
        """The latest for each region ID."""
        context_ids = {prompt.id for prompt in self.context}
        return {
            suggestion.region_id: (suggestion, record)
            for record in self.unsaved_records
            for suggestion in record.suggestions
            if context_ids.isdisjoint(suggestion.prompt_ids)
        }

    @property
    def unsaved_boxes(self) -> list[Window]:
        return [it.box for it in self.unsaved_records if it.box and it.prompt_id not in self._draft_ids]

    def is_saved(self, prompt: Region) -> bool:
        """Whether the draft holds `prompt`, and so shows the editor as it was when `prompt` was drawn, or later."""
        return bool(prompt.id) and prompt.id in self._draft_ids

    def get_record(self, prompt: Region) -> PromptRecord | None:
        return next((record for record in reversed(self.records) if record.prompt_id == prompt.id), None)

    def were_grouped(self, previous: Region, prompt: Region) -> bool:
        """Whether the response for `prompt` put it into one gesture with `previous`."""
        record = self.get_record(prompt)
        return any({previous.id, prompt.id} <= {*it.prompt_ids} for it in record.suggestions) if record else False

    def compute_reaction_seconds(self, previous: Region, prompt: Region) -> float:
        """Return the time from the response for `previous` to the request for `prompt`, or infinity if unknown."""
        times = [record.received_at for record in self.records if record.prompt_id == prompt.id]
        if times and (earlier := self.get_record(previous)):
            return times[-1] - (earlier.answered_at or math.inf)
        # A busy browser handles two clicks before it sends either, and then sends the same request twice.
        return times[-1] - times[-2] if len(times) > 1 else math.inf

    def find_editable_object(self, point: Region, objects: Sequence[Region]) -> Region | None:
        """Return the topmost of `objects` under `point` that it may change."""
        under = reversed(self.list_objects_under(point, objects))
        return next((it for it in under if self.matches_label(it.labels) and not it.main.readonly), None)

    def list_objects_under(self, point: Region, objects: Sequence[Region]) -> list[Region]:
        click = self.get_point(point)
        return [region for region in objects if self.get_mask(region).contains(click.x, click.y)]

    def matches_label(self, labels: tuple[str, ...]) -> bool:
        """Whether a region with `labels` can take the prompts. Accepting gives a region the selected label."""
        return not self.newest.labels or labels in (self.newest.labels, self.target.labels, ())

    def get_mask(self, region: Region) -> Mask:
        if id(region) not in self._masks:
            try:
                self._masks[id(region)] = region.mask(self.size)
            except InputError:  # One unreadable region must not stop clicks on others.
                self._masks[id(region)] = NO_MASK
        return self._masks[id(region)]

    def get_prompt(self, region: Region) -> Prompt:
        return region.prompt(self.size)

    def get_point(self, region: Region) -> Point:
        point = self.get_prompt(region)
        assert isinstance(point, Point)
        return point

    @cached_property
    def _masks(self) -> dict[int, Mask]:
        return {}

    @cached_property
    def _draft_ids(self) -> set[str]:
        return {region.id for region in self.draft_regions}

    def _is_restored(self, region: Region) -> bool:
        """The editor marks each point that it sends with `is_positive`, and a reload drops that."""
        is_from_editor = self.newest.shape is Shape.RECTANGLE or self.newest.main.is_positive is not None
        return is_from_editor and region.shape is Shape.KEYPOINT and region.main.is_positive is None

    def _is_box_prompt(self, region: Region) -> bool:
        """A control that is smart only by default also draws ordinary boxes, which are never sent."""
        control = next((it for it in self.prompt_controls if it.name == region.main.from_name), None)
        if not control or control == self.target.drawing or region.shape is not Shape.RECTANGLE:
            return False
        return region.is_hand_drawn and (control.is_explicitly_smart or self.get_record(region) is not None)

    def _read_image_regions(self, result: Sequence[object] | None) -> list[Region]:
        return [region for region in read_regions(result) if region.image == self.newest.image]
