"""Writes a mask as the entries that the labeling config asks for."""

import base64
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from clickmask.geometry import NO_MASK, Mask, Size
from clickmask.labelstudio.bitmask import mask_to_data_url
from clickmask.labelstudio.config import Shape, Target
from clickmask.labelstudio.polygons import mask_to_polygon, ring_area
from clickmask.labelstudio.regions import PIXEL_FIELDS, Region
from clickmask.labelstudio.rle import mask_to_rle
from clickmask.prompts import Box, Prompt

META_FORMAT = 1

type Json = dict[str, Any]


@dataclass(frozen=True)
class Canvas:
    """One image of a task."""

    tag: str
    item_index: int | None
    size: Size


def write_mask(
    mask: Mask, score: float, meta: Json, target: Target, canvas: Canvas, region_id: str | None = None
) -> list[Json]:
    """Return the entries of one region, or none for an empty `mask`."""
    if mask.is_empty:
        return []
    value, area = _encode_mask(mask, target.drawing.shape, canvas.size)
    region: Json = {
        "id": region_id or secrets.token_hex(5),
        "to_name": canvas.tag,
        "original_width": canvas.size.width,
        "original_height": canvas.size.height,
        "image_rotation": 0,
        "origin": "prediction",
        "score": round(score, 4),
        "meta": meta | {"area": area},
    }
    if canvas.item_index is not None:
        region["item_index"] = canvas.item_index
    entries = []
    for control in {it.name: it for it in (target.drawing, target.labeling) if it}.values():
        labels = {control.type: list(target.labels)} if control.has_labels else {}
        entries.append({**region, "from_name": control.name, "type": control.type, "value": value | labels})
    return entries


def rewrite_mask(
    region: Region,
    mask: Mask,
    score: float,
    meta: Json,
    size: Size,
    *,
    default_labels: Sequence[str] = (),
    hand_edits: Mask = NO_MASK,
    is_redrawn: bool = False,
) -> list[Json]:
    """`region` with the pixels of a non-empty `mask`. Its labels, attributes and notes stay.

    The new pixels replace the region's brush strokes, so `hand_edits` are recorded for later edits.
    """
    value, area = _encode_mask(mask, region.shape, size)
    if region.shape is Shape.POLYGON and mask.fingerprint == region.mask(size).fingerprint:
        value, area = {"points": (region.main.value.model_extra or {})["points"]}, region.compute_area(size)
    if default_labels and not region.labels and region.main.type.endswith("labels"):
        value[region.main.type] = list(default_labels)
    # Training tells by the origin whether a person drew any of the outline.
    is_models = is_redrawn or region.is_models_outline(size)
    prompts = region.recorded_prompts + meta["prompts"]
    meta = (region.main.meta or {}) | meta | {"prompts": prompts, "area": area if is_models else None}
    meta.pop("hand_edits", None)
    if not hand_edits.is_empty:
        meta["hand_edits"] = base64.b64encode(mask_to_rle(hand_edits, size)).decode()
    changed = {"origin": "prediction" if is_models else "prediction-changed", "score": round(score, 4), "meta": meta}
    entries = []
    for entry in region.entries:
        old = entry.model_dump(exclude_unset=True)
        kept = {name: it for name, it in old.get("value", {}).items() if name not in PIXEL_FIELDS[region.shape]}
        entries.append(old | changed | {"value": kept | value})
    return entries


def write_prompt_removal(prompt: Region) -> Json:
    """Return an entry that removes `prompt` from the editor when the suggestions are accepted.

    A response cannot delete a region. But it can replace one with a dynamic region, and accepting deletes those.
    """
    return prompt.main.model_dump(exclude_unset=True) | {"dynamic": True}


def write_meta(model_version: str, prompts: Sequence[tuple[str, Prompt]], size: Size) -> Json:
    """Records how a region came about. `prompts` are paired with their ids; coordinates become percent."""
    return {
        "format": META_FORMAT,
        "model_version": model_version,
        "prompts": [{"id": prompt_id, **_in_percent(prompt, size)} for prompt_id, prompt in prompts],
    }


def _encode_mask(mask: Mask, shape: Shape | None, size: Size) -> tuple[Json, float]:
    """Return an entry's `value` and its area in pixels."""
    if shape is Shape.POLYGON:
        ring = mask_to_polygon(mask)
        return {"points": (ring * 100 / size).round(5).tolist(), "closed": True}, ring_area(ring)
    if shape is Shape.BRUSH:
        value: Json = {"format": "rle", "rle": list(mask_to_rle(mask, size))}
    elif shape is Shape.BITMASK:
        value = {"imageDataURL": mask_to_data_url(mask, size)}
    else:
        value = _in_percent(Box(*mask.window), size) | {"rotation": 0}
    return value, mask.area


def _in_percent(prompt: Prompt, size: Size) -> Json:
    def percent(x: float, y: float) -> tuple[float, float]:
        return round(100 * x / size.width, 5), round(100 * y / size.height, 5)

    if isinstance(prompt, Box):
        extent = percent(prompt.right - prompt.left, prompt.bottom - prompt.top)
        return dict(zip(("x", "y", "width", "height"), percent(prompt.left, prompt.top) + extent, strict=True))
    x, y = percent(prompt.x, prompt.y)
    return {"x": x, "y": y, "is_positive": prompt.positive}
