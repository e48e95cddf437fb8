"""Hand strokes in a draft. The editor turns them into RLE only on submit; until then they are paths."""

from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, TypeAdapter

from clickmask.geometry import Mask, Size
from clickmask.labelstudio.messages import Percent
from clickmask.prompts import Box


class Touch(BaseModel):
    type: Literal["add", "eraser"] = "add"
    path: list[Percent] = Field(alias="relativePoints", max_length=100_000)  # x, y, x, y in percent
    width: Annotated[Percent, Field(alias="relativeStrokeWidth", ge=0)]  # In percent of the image's width


_TOUCHES = TypeAdapter(list[Touch])


def apply_touches(mask: Mask, touches: object, size: Size, *, paints_erasures: bool = False) -> Mask:
    """Paints and erases in order, with a round brush. With `paints_erasures`, the eraser paints too."""
    segments = []
    for touch in _TOUCHES.validate_python(touches):
        corners, radius = np.reshape(touch.path, (-1, 2)) * size / 100, touch.width * size.width / 200
        for start, end in pairwise([*corners[:1], *corners]):
            low, high = (np.minimum(start, end) - radius).clip(0), np.maximum(start, end) + radius
            segments.append((Box(*low, *high).window & size.window, start, end, radius, touch.type == "add"))

    window = mask.window
    for around, *_ in segments:
        window |= around
    bits = mask.within(window)
    for part, start, end, radius, is_added in segments:
        ys, xs = np.ogrid[part.slices]
        across, down, (dx, dy) = xs + 0.5 - start[0], ys + 0.5 - start[1], end - start
        along = ((across * dx + down * dy) / max(dx**2 + dy**2, 1e-9)).clip(0, 1)
        if not part.is_empty:
            is_touched = np.hypot(across - along * dx, down - along * dy) <= radius
            bits[part.relative_to(window).slices][is_touched] = is_added or paints_erasures
    return Mask.from_bits(bits, *window[:2])
