"""Reads a data set: images/ID.*, masks/ID.png and, if there is one, labels.json."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import TypeAdapter, ValidationError

from clickmask.errors import InputError
from clickmask.evaluation.examples import Example, choose_objects
from clickmask.geometry import NO_MASK, Mask, Size
from clickmask.images.decode import decode_image
from clickmask.segmentation.simulation import Truth

_IMAGE_SUFFIXES = {".avif", ".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_IGNORE = 255
_LABELS = TypeAdapter(dict[str, dict[int, str]], config={"str_strip_whitespace": True})


def read_folder(folder: Path, max_objects: int | None = None, min_area: int = 1) -> list[Example]:
    images, masks, labels = _files(folder / "images"), _files(folder / "masks"), _read_labels(folder)
    if unmatched := sorted(masks.keys() ^ images.keys()):
        lacking = "masks" if unmatched[0] in images else "images"
        raise InputError(f"{folder / lacking} has no file named {unmatched[0]}. Images and masks pair by name.")

    chosen = choose_objects({name: _areas(file) for name, file in masks.items()}, max_objects, min_area)

    def example(name: str) -> Example:
        def load() -> tuple[Image.Image, list[Truth]]:
            image = _read_image(images[name])
            return image, list(_objects(masks[name], Size(*image.size), chosen[name], labels.get(name, {})))

        return Example(name, len(chosen[name]), load)

    return [example(name) for name in sorted(chosen)]


def _areas(file: Path) -> dict[int, int]:
    numbers, areas = np.unique(_read_mask(file)[0], return_counts=True)
    return {int(number): int(area) for number, area in zip(numbers, areas, strict=True) if number}


def _files(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for file in sorted(folder.glob("[!.]*")):
        if file.suffix.lower() in _IMAGE_SUFFIXES and found.setdefault(file.stem, file) != file:
            raise InputError(f"{found[file.stem]} and {file.name} have the same name. Keep one.")
    if not found:
        raise InputError(f"There are no pictures in {folder}. A data set is a folder with images/ and masks/.")
    return found


def _read_labels(folder: Path) -> dict[str, dict[int, str]]:
    if not (file := folder / "labels.json").exists():
        return {}
    try:
        return _LABELS.validate_json(file.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text. Save it again as UTF-8.") from error
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(
            f'{file} must look like {{"image name": {{"1": "label"}}}}: '
            f"{' '.join(map(str, fault['loc']))} {fault['msg']}."
        ) from error


def _read_image(file: Path) -> Image.Image:
    try:
        return decode_image(file.read_bytes())
    except InputError as error:
        raise InputError(f"{file}: {error}") from error


def _read_mask(file: Path) -> tuple[NDArray[np.integer], Mask]:
    """Object numbers, and the pixels to ignore."""
    try:
        with Image.open(file) as image:
            kind, numbers = image.format, np.array(image.convert("L") if image.mode == "1" else image)
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"{file} cannot be read: {error}") from error
    if kind == "JPEG":
        raise InputError(f"{file} is a JPEG, which blurs object numbers. Save masks as PNG.")
    if numbers.ndim == 3:
        colours, alpha = (numbers, 255) if numbers.shape[2] == 3 else (numbers[..., :-1], numbers[..., -1:])
        if (colours != colours[..., :1]).any() or np.ptp(alpha):
            raise InputError(f"{file} has colours or transparency. Save masks in grey or with a palette.")
        numbers = numbers[..., 0]
    if numbers.dtype != np.uint8 or not (is_ignored := numbers == _IGNORE).any():
        return numbers, NO_MASK
    if not numbers[~is_ignored].any():  # A plain mask of 0 and 255.
        return is_ignored.view(np.uint8), NO_MASK
    return np.where(is_ignored, 0, numbers), Mask.from_bits(is_ignored)


def _objects(file: Path, size: Size, chosen: list[int], labels: dict[int, str]) -> Iterator[Truth]:
    numbers, ignored = _read_mask(file)
    if (found := Size(*numbers.shape[::-1])) != size:
        raise InputError(f"{file} is {found}, but its image is {size} as displayed.")
    for number in sorted(chosen):
        yield Truth(Mask.from_bits(numbers == number), labels.get(number), ignored)
