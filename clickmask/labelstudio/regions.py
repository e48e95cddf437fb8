"""Reads what is drawn on an image, from the entries of a context, a draft or an annotation."""

import base64
import hashlib
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import orjson

from clickmask.errors import InputError
from clickmask.geometry import NO_MASK, Mask, Size
from clickmask.labelstudio.bitmask import data_url_to_mask
from clickmask.labelstudio.config import NEGATIVE_CONTROL_PREFIXES, Lazy, Shape, shape_of
from clickmask.labelstudio.messages import Entry, parse_message
from clickmask.labelstudio.polygons import Ring, polygon_to_mask, ring_area
from clickmask.labelstudio.rle import rle_to_mask
from clickmask.labelstudio.touches import apply_touches
from clickmask.memory import MemoryCache
from clickmask.prompts import Box, Point, Prompt

# In a draft, a brush may have hand strokes and the magic wand's picture beside its RLE, or instead of it.
PIXEL_FIELDS = {
    Shape.BRUSH: ("rle", "touches", "maskDataURL"),
    Shape.BITMASK: ("imageDataURL",),
    Shape.POLYGON: ("points",),
}
_SAME_AREA = 0.001
_POLYGON_RANGE_PERCENT = (-5, 105)  # The editor keeps vertices inside the image.
_UNSUPPORTED_TYPES = ("ellipse", "vector")
_masks = MemoryCache[Mask](2**26, lambda mask: mask.bits.nbytes + 500)


@dataclass(frozen=True)
class Region:
    """The entries that share an id. `main` is the one from the control that drew it."""

    main: Entry
    shape: Shape
    entries: tuple[Entry, ...]

    @property
    def id(self) -> str:
        return self.main.id

    @property
    def image(self) -> tuple[str, int]:
        """The Image tag, and the index in its list."""
        return self.main.to_name, self.main.item_index or 0

    @property
    def has_pixels(self) -> bool:
        return self.shape in PIXEL_FIELDS

    @property
    def lazy(self) -> Lazy | None:
        return Lazy.of(self.main.from_name, self.main.to_name)

    @property
    def is_object(self) -> bool:
        return self.has_pixels and not self.lazy

    @property
    def shown_size(self) -> Size | None:
        width, height = self.main.original_width, self.main.original_height
        return Size(width, height) if width and height else None

    @cached_property
    def labels(self) -> tuple[str, ...]:
        ordered = (self.main, *self.entries)
        found = [_field(entry, entry.type) for entry in ordered if entry.type.endswith("labels")]
        found.append(_field(self.main, "labels"))
        return next((tuple(map(str, labels)) for labels in found if labels and isinstance(labels, list)), ())

    @property
    def recorded_prompts(self) -> list[dict[str, Any]]:
        """Those in its `meta`, if it came from us."""
        prompts = (self.main.meta or {}).get("prompts")
        return [it for it in prompts if isinstance(it, dict)] if isinstance(prompts, list) else []

    @property
    def prompt_ids(self) -> set[str]:
        """Of the prompts that went into it."""
        return {str(prompt.get("id")) for prompt in self.recorded_prompts}

    @property
    def is_hand_drawn(self) -> bool:
        return self.main.origin in (None, "manual") and not self.recorded_prompts

    def is_models_outline(self, size: Size) -> bool:
        """The editor marks a region as changed when it is only given a label, so its area has the last word."""
        if self.main.origin == "prediction":
            return True
        written = (self.main.meta or {}).get("area")
        return isinstance(written, int | float) and math.isclose(self.compute_area(size), written, rel_tol=_SAME_AREA)

    def prompt(self, size: Size) -> Prompt:
        """A point as it is; for a rectangle, the upright box around it."""
        value = self.main.value
        if value.x is None or value.y is None:
            raise InputError(f"The {self.shape} {self.id!r} has no x and y.")
        x, y = value.x * size.width / 100, value.y * size.height / 100
        if self.shape is Shape.KEYPOINT:
            if not (-1 <= value.x <= 101 and -1 <= value.y <= 101):
                raise InputError(f"The point {self.id!r} lies outside the image; x and y are in percent.")
            x, y = min(max(x, 0), size.width - 0.01), min(max(y, 0), size.height - 0.01)
            is_negative_control = self.main.from_name.lower().startswith(NEGATIVE_CONTROL_PREFIXES)
            return Point(x, y, positive=self.main.is_positive is not False and not is_negative_control)

        if value.width is None or value.height is None:
            raise InputError(f"The rectangle {self.id!r} has no width and height.")
        width, height = value.width * size.width / 100, value.height * size.height / 100
        # It turns clockwise about (x, y).
        cos, sin = math.cos(angle := math.radians(value.rotation or 0)), math.sin(angle)
        corners = [(x + u * cos - v * sin, y + u * sin + v * cos) for u in (0, width) for v in (0, height)]
        low, high = np.min(corners, axis=0).clip(0, size), np.max(corners, axis=0).clip(0, size)
        if (high <= low).any():
            raise InputError(f"The rectangle {self.id!r} covers nothing of the image.")
        return Box(*low.tolist(), *high.tolist())

    def mask(self, size: Size) -> Mask:
        # Each click brings the same draft again.
        pixels = orjson.dumps([_field(self.main, name) for name in PIXEL_FIELDS[self.shape]])
        key = (hashlib.sha256(pixels).digest(), size)
        return _masks.get(key) or _masks.put(key, self._decode(size))

    def read_prompts(self, size: Size) -> list[Prompt]:
        """Return the valid ones of `recorded_prompts`."""
        prompts = []
        for recorded in self.recorded_prompts:
            with suppress(InputError):
                entry = parse_message({"value": recorded, "is_positive": recorded.get("is_positive")}, Entry)
                prompts.append(
                    Region(entry, Shape.RECTANGLE if "height" in recorded else Shape.KEYPOINT, ()).prompt(size)
                )
        return prompts

    def read_hand_edits(self, size: Size) -> Mask:
        """Return the pixels that a person is known to have brushed or erased, in a draft or before an earlier edit."""
        stored = (self.main.meta or {}).get("hand_edits")
        try:
            mask = rle_to_mask(base64.b64decode(stored), size) if stored else NO_MASK
            return apply_touches(mask, _field(self.main, "touches") or [], size, paints_erasures=True)
        except (TypeError, ValueError) as error:
            raise InputError(f"The hand edits of the {self.shape} {self.id!r} are damaged.") from error

    def compute_area(self, size: Size) -> float:
        mask = self.mask(size)  # Refuses a damaged polygon too.
        return ring_area(self._ring(size)) if self.shape is Shape.POLYGON else mask.area

    def _ring(self, size: Size) -> Ring:
        ring = np.nan_to_num(np.array(_field(self.main, "points"), np.float64).reshape(-1, 2))
        if (outliers := ring[ring != ring.clip(*_POLYGON_RANGE_PERCENT)]).size:
            raise InputError(f"The polygon {self.id!r} has the coordinate {outliers[0]:g}. Points must be in percent.")
        return np.asarray(ring * size / 100, np.float64)

    def _decode(self, size: Size) -> Mask:
        try:
            if self.shape is Shape.POLYGON:
                return polygon_to_mask(self._ring(size), size)
            if picture := _field(self.main, "imageDataURL") or _field(self.main, "maskDataURL"):
                mask = data_url_to_mask(str(picture), size)
            else:
                mask = rle_to_mask(bytes(iter(rle)), size) if (rle := _field(self.main, "rle")) else NO_MASK
            return apply_touches(mask, touches, size) if (touches := _field(self.main, "touches")) else mask
        except (TypeError, ValueError) as error:
            raise InputError(f"The {self.shape} {self.id!r} is damaged.") from error


def group_regions(entries: Iterable[Entry]) -> list[Region]:
    """Oldest first. Entries that draw nothing we know, such as text, are left out."""
    groups: dict[str | int, list[Entry]] = {}
    for index, entry in enumerate(entries):
        groups.setdefault(entry.id or index, []).append(entry)
    return [region for group in groups.values() if (region := _build_region(tuple(group)))]


def read_regions(result: Iterable[Any] | None, on_skip: Callable[[str], None] = lambda _: None) -> list[Region]:
    """Return the regions of a draft or an annotation. `on_skip` gets the cause for each that cannot be read."""
    entries = []
    for raw in result or ():
        try:
            entries.append(entry := parse_message(raw, Entry))
        except InputError as error:
            if isinstance(raw, dict) and shape_of(str(raw.get("type"))) in PIXEL_FIELDS:
                on_skip(f"A region has an invalid {error}")
        else:
            if (shape := entry.type.removesuffix("labels")) in _UNSUPPORTED_TYPES:
                on_skip(f"The {shape} {entry.id!r} is not a brush mask, a bitmask or a polygon.")
    return group_regions(entries)


def _build_region(entries: tuple[Entry, ...]) -> Region | None:
    """The editor repeats a region under other controls, and takes its shape from its content, not from its type."""
    for entry in entries:
        if (shape := shape_of(entry.type)) and _detect_pixel_shape(entry) is (shape if shape in PIXEL_FIELDS else None):
            return Region(entry, shape, entries)
    held = ((entry, _detect_pixel_shape(entry)) for entry in entries if entry.type in ("labels", "magicwand"))
    return next((Region(entry, shape, entries) for entry, shape in held if shape), None)


def _detect_pixel_shape(entry: Entry) -> Shape | None:
    return next((shape for shape, names in PIXEL_FIELDS.items() for name in names if _field(entry, name)), None)


def _field(entry: Entry, name: str) -> Any:
    return (entry.value.model_extra or {}).get(name)
