"""Whether a click continues an object or is on another one."""

from collections.abc import Sequence

from clickmask.geometry import NO_MASK, Mask, Window
from clickmask.prompts import Point, Prompt
from clickmask.segmentation.components import find_component
from clickmask.segmentation.scene import Scene
from clickmask.segmentation.segmenter import Segmenter


def is_apart_from_prompts(segmenter: Segmenter, scene: Scene, prompts: Sequence[Prompt], click: Point) -> bool:
    """Whether the positive `click` is on an object that does not touch the mask of `prompts`."""
    before = segmenter.segment(scene, prompts)
    # Most clicks just extend the mask a little, which spares a second run of the decoder.
    is_near = before.mask.window.grown(max(before.mask.window.size) // 2).contains(click.x, click.y)
    joint = segmenter.segment(scene, [*prompts, click]).mask if is_near else NO_MASK
    if joint.area < 2 * before.mask.area and find_component(joint, click, sliver_radius=0).overlap(before.mask):
        return False
    crop = before.view.crop if before.view.crop.contains(click.x, click.y) else scene.size.window
    return is_apart_from_mask(segmenter, scene, before.mask, click, crop)


def is_apart_from_mask(segmenter: Segmenter, scene: Scene, mask: Mask, click: Point, crop: Window) -> bool:
    """Whether the object that `click` alone selects in `crop` does not touch `mask`."""
    alone = segmenter.glance(scene, click, crop)
    return not alone.mask.dilate(2 * alone.view.sliver_radius + 1).overlap(mask)
