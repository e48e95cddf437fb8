"""`clickmask segment`."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clickmask.cli.local import load_networks, writing
from clickmask.cli.output import AsJson
from clickmask.errors import InputError

if TYPE_CHECKING:
    from PIL import Image

    from clickmask.geometry import Mask, Size
    from clickmask.prompts import Prompt

Points = Annotated[list[str] | None, typer.Option(metavar="X,Y", help="In pixels. Repeat it for more.")]


def segment(
    image: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    point: Points = None,
    negative: Points = None,
    box: Annotated[str | None, typer.Option(metavar="LEFT,TOP,RIGHT,BOTTOM", help="In pixels.")] = None,
    out: Annotated[Path, typer.Option(file_okay=False, help="Where the pictures go.")] = Path(),
    all_three: Annotated[bool, typer.Option("--all", help="Also whole, part and subpart of one point.")] = False,
    everything: Annotated[bool, typer.Option("--everything", help="Find all objects, without a prompt.")] = False,
    as_json: AsJson = False,
) -> None:
    """Try points or a box on an image file, or find everything in it. Writes IMAGE.mask.png and IMAGE.overlay.png."""
    from PIL import Image

    from clickmask.geometry import Size
    from clickmask.images.decode import decode_image
    from clickmask.pictures import draw_overlay
    from clickmask.prompts import Point

    pixels = decode_image(image.read_bytes())
    if everything:
        if point or negative or box or all_three:
            raise InputError("--everything takes no prompts.")
        _segment_everything(pixels, out / image.stem, as_json)
        return
    size = Size(*pixels.size)
    prompts = _read_prompts(box, point or [], negative or [], size)
    if all_three and (box or len(prompts) > 1):
        raise InputError("--all shows the three readings of a single --point.")
    encoder, decoder = load_networks()
    from clickmask.segmentation.scene import LocalScene
    from clickmask.segmentation.segmenter import Segmenter

    def save(mask: Mask, name: str) -> dict[str, object]:
        with writing(out / f"{name}.mask.png") as mask_file:
            Image.fromarray(mask.within(size.window)).convert("L").save(mask_file)
        with writing(out / f"{name}.overlay.png") as overlay_file:
            draw_overlay(pixels, mask, prompts).save(overlay_file, compress_level=1)
        if not as_json:
            print(f"{mask.area} pixels: {mask_file}, {overlay_file}")
        return {"mask": str(mask_file), "overlay": str(overlay_file), "area": mask.area}

    segmenter, scene = Segmenter(decoder), LocalScene(pixels, encoder)
    answer = segmenter.segment(scene, prompts)
    found = save(answer.mask, image.stem) | {"score": answer.score}
    if all_three and isinstance(prompts[0], Point):
        readings = zip(("whole", "part", "subpart"), segmenter.alternatives(scene, prompts[0]), strict=True)
        found |= {name: save(mask, f"{image.stem}.{name}") for name, mask in readings}
    if as_json:
        print(json.dumps(found))


def _segment_everything(pixels: Image.Image, stem: Path, as_json: bool) -> None:
    """The mask numbers the objects from 1, as those of a data set do."""
    import numpy as np
    from PIL import Image

    from clickmask.pictures import draw_objects

    encoder, decoder = load_networks()
    from clickmask.prelabeling.everything import Everything
    from clickmask.segmentation.scene import LocalScene

    objects = Everything(decoder).propose(LocalScene(pixels, encoder)).objects
    numbers = np.zeros(pixels.size[::-1], np.uint16)
    for number, found in enumerate(objects, start=1):
        numbers[found.mask.window.slices][found.mask.bits] = number
    with writing(Path(f"{stem}.mask.png")) as mask_file:
        Image.fromarray(numbers).save(mask_file, compress_level=1)
    with writing(Path(f"{stem}.overlay.png")) as overlay_file:
        draw_objects(pixels, [found.mask for found in objects]).save(overlay_file, compress_level=1)
    if as_json:
        listed = [{"box": found.mask.window, "area": found.mask.area, "score": found.score} for found in objects]
        print(json.dumps({"mask": str(mask_file), "overlay": str(overlay_file), "objects": listed}))
    else:
        print(f"{len(objects)} objects: {mask_file}, {overlay_file}")


def _read_prompts(box: str | None, points: list[str], negatives: list[str], size: Size) -> list[Prompt]:
    from clickmask.prompts import Box, Point

    if not box and not points:
        raise InputError("Say where the object is, with --point X,Y or --box LEFT,TOP,RIGHT,BOTTOM.")
    prompts: list[Prompt] = []
    if box:
        x0, y0, x1, y1 = _numbers(box, 4)
        left, right = max(min(x0, x1), 0), min(max(x0, x1), size.width)
        top, bottom = max(min(y0, y1), 0), min(max(y0, y1), size.height)
        if left >= right or top >= bottom:
            raise InputError(f"The box {box} covers nothing of the image, which is {size}.")
        prompts.append(Box(left, top, right, bottom))
    for texts, positive in ((points, True), (negatives, False)):
        for text in texts:
            x, y = _numbers(text, 2)
            if not size.window.contains(x, y):
                raise InputError(f"The point {text} lies outside the image, which is {size}.")
            prompts.append(Point(int(x) + 0.5, int(y) + 0.5, positive))
    return prompts


def _numbers(text: str, count: int) -> list[float]:
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        numbers = []
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        raise InputError(f"{text!r} is not {count} numbers between commas.")
    return numbers
