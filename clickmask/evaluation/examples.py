"""Images with known objects, wherever they come from."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import chain, zip_longest

from PIL import Image

from clickmask.errors import InputError
from clickmask.geometry import Window
from clickmask.segmentation.simulation import Truth


@dataclass(frozen=True)
class Example:
    """An image and the objects to click in it. Pixels are loaded when they are needed."""

    name: str
    count: int
    load: Callable[[], tuple[Image.Image, list[Truth]]]
    stored: Callable[[Window], bytes | None] | None = None  # Finds embeddings that were made earlier.


def choose_objects[Name](
    areas: Mapping[Name, Mapping[int, int]], max_objects: int | None, min_area: int
) -> dict[Name, list[int]]:
    """A fixed random choice that is spread evenly over the images. `areas` are by image and object number."""
    shuffler, queues = random.Random(0), []
    for name, objects in areas.items():
        queues.append([(name, number) for number, area in objects.items() if area >= min_area])
        shuffler.shuffle(queues[-1])
    shuffler.shuffle(queues)
    chosen: dict[Name, list[int]] = {}
    for name, number in list(filter(None, chain(*zip_longest(*queues))))[:max_objects]:
        chosen.setdefault(name, []).append(number)
    if not chosen:
        raise InputError(f"The masks have no object of {min_area} pixels or more.")
    return chosen
