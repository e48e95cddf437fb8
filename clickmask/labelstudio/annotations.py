"""A project's accepted annotations, as objects to learn from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import orjson

from clickmask.errors import InputError
from clickmask.geometry import Size, union_of
from clickmask.images.source import ImageSource
from clickmask.labelstudio.client import LabelStudio
from clickmask.labelstudio.config import Lazy, parse_config
from clickmask.labelstudio.messages import ProjectInfo
from clickmask.labelstudio.regions import Region, read_regions
from clickmask.prelabeling.marks import Marks
from clickmask.segmentation.simulation import Truth

_BY_HAND, _CORRECTED_BY_CLICKS, _LAZY, _UNCORRECTED = 1.0, 0.5, 0.3, 0.2
_HAS_ANNOTATIONS = {
    "filter": "filter:tasks:total_annotations",
    "operator": "greater",
    "type": "Number",
    "value": 0,
}


@dataclass(frozen=True)
class AnnotatedImage:
    source: ImageSource
    weight: float  # That of its best evidence, as far as can be told without decoding masks.
    updated_at: str
    result: bytes  # Its regions as JSON, which is a fraction of their size as Python objects.

    def marks(self, size: Size) -> Marks:
        drawn: dict[Lazy | None, list[Truth]] = {None: [], Lazy.ROUGH: [], Lazy.BETWEEN: []}
        for region in read_regions(orjson.loads(self.result)):
            if region.shown_size not in (None, size):
                raise InputError(f"It was annotated at {region.shown_size}, but the file is {size}.")
            if not (mask := region.mask(size)).is_empty:
                label, prompts = next(iter(region.labels), None), tuple(region.read_prompts(size))
                weight = _weight(region, is_models=region.is_models_outline(size))
                drawn[region.lazy].append(Truth(mask, label, weight=weight, prompts=prompts))
        if not drawn[None] and not drawn[Lazy.ROUGH]:
            raise InputError("Its masks are empty.")
        return Marks(drawn[None], drawn[Lazy.ROUGH], union_of([it.mask for it in drawn[Lazy.BETWEEN]]))


def annotated_images(
    label_studio: LabelStudio, project: ProjectInfo, on_skip: Callable[[int, str], None], *, with_lazy: bool = False
) -> Iterator[AnnotatedImage]:
    """One for each image that has masks in its task's accepted annotation."""
    config = parse_config(project.label_config or "")
    for task in label_studio.tasks(project.id, [_HAS_ANNOTATIONS], fields="all"):
        if not (annotation := _accepted(task["annotations"])):
            continue
        by_image: dict[tuple[str, int], list[Region]] = {}
        for region in read_regions(annotation["result"], partial(on_skip, task["id"])):
            if region.is_object or (with_lazy and region.has_pixels):
                by_image.setdefault(region.image, []).append(region)
        for (tag, index), regions in by_image.items():
            try:
                source = ImageSource(project.key, task["id"], config.image_url(tag, index, task["data"]))
            except InputError as error:
                on_skip(task["id"], str(error))
                continue
            entries = [entry.model_dump(exclude_unset=True) for region in regions for entry in region.entries]
            weight = max(_weight(region, is_models=region.main.origin == "prediction") for region in regions)
            result = bytes(memoryview(orjson.dumps(entries)))  # A copy, without orjson's many times larger buffer.
            yield AnnotatedImage(source, weight, annotation["updated_at"], result)


def _accepted(annotations: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """Ground truth, or else the latest that was neither skipped nor rejected in review."""
    submitted = (it for it in annotations if not it["was_cancelled"] and it.get("last_action") != "rejected")
    return max(submitted, key=lambda it: (it["ground_truth"], it["updated_at"]), default=None)


def _weight(region: Region, *, is_models: bool) -> float:
    if region.lazy:
        return _LAZY
    if not is_models:
        return _BY_HAND
    first_prompts = 0 if "prelabel" in (region.main.meta or {}) else 1
    return _CORRECTED_BY_CLICKS if len(region.recorded_prompts) > first_prompts else _UNCORRECTED
