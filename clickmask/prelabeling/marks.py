"""What people have drawn on an image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from PIL import Image

from clickmask.geometry import NO_MASK, Mask, Window
from clickmask.segmentation.simulation import Truth


@dataclass(frozen=True)
class Marks:
    objects: Sequence[Truth] = ()  # Exact masks.
    strokes: Sequence[Truth] = ()  # One somewhere inside each of further objects.
    gaps: Mask = NO_MASK  # Scribbles between objects that touch.


@dataclass(frozen=True)
class MarkedImage:
    """Pixels are loaded when they are needed."""

    name: str
    load: Callable[[], tuple[Image.Image, Marks]]
    stored: Callable[[Window], bytes | None] | None = None  # Finds embeddings that were made earlier.
