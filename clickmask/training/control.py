"""A control experiment: does a model need the right image to find an object?

Masks that belong to other images still teach how to draw a blob around the clicks, and on more such masks
that passes for a gain.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from clickmask.geometry import NO_MASK, Size, Window
from clickmask.models.embedding import Embedding
from clickmask.segmentation import zoom
from clickmask.segmentation.scene import LocalScene
from clickmask.segmentation.segmenter import Segmenter
from clickmask.segmentation.simulation import Truth, next_click


@dataclass
class Probe:
    """A scene of one crop, whose embedding can be swapped."""

    size: Size
    crop: Window
    features: Embedding
    truths: Sequence[Truth]
    key: str = ""

    @classmethod
    def of(cls, scene: LocalScene, truths: Sequence[Truth]) -> Probe:
        crop = zoom.choose_crop(truths[0].mask.window, scene.size)
        crop = crop if crop in scene.embedded else scene.size.window
        shown = [truth for truth in truths if not zoom.is_cut_off(truth.mask.window, crop, scene.size)]
        return cls(scene.size, crop, scene.embedding(crop), shown)

    def embedding(self, crop: Window) -> Embedding:
        return self.features

    def expect(self, crop: Window) -> None:
        """Nothing is ever embedded."""

    def first_click_iou(self, segmenter: Segmenter) -> float:
        return fmean(
            truth.iou(segmenter.labeled(truth.label).glance(self, click, self.crop).mask)
            for truth in self.truths
            if (click := next_click(truth, NO_MASK, []))
        )


def use_of_image(segmenter: Segmenter, probes: Sequence[Probe]) -> list[float]:
    """For each probe, the IoU that is lost when its neighbour's image is shown instead."""
    swapped = [replace(probe, features=probes[index - 1].features) for index, probe in enumerate(probes)]
    return [
        right.first_click_iou(segmenter) - wrong.first_click_iou(segmenter)
        for right, wrong in zip(probes, swapped, strict=True)
    ]
