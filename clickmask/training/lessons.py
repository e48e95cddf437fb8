"""Annotated images as the decoder learns from them: an embedding, and objects on its grid of logits."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from clickmask.evaluation.examples import Example
from clickmask.geometry import Mask, Pixels, Size, Window
from clickmask.models.embedding import Embedding
from clickmask.models.encoders import ImageEncoder
from clickmask.models.family import GRID
from clickmask.prompts import Box, Point, Prompt
from clickmask.segmentation import zoom
from clickmask.segmentation.scene import LocalScene
from clickmask.segmentation.simulation import Truth, distances
from clickmask.segmentation.view import View

_MAX_OBJECTS_PER_VIEW = 48
_MAX_CROPS = 32
_MIN_CELLS = 6


@dataclass(frozen=True)
class Target:
    truth: Truth  # In cells.
    coverage: Pixels  # Of each cell, 0 to 255.
    box: Box  # Tight, to a fraction of a cell.

    def redrawn(self, looseness: float) -> Target:
        """With its outline moved outwards by this share of its radius, less than half either way. The box stays."""
        mask = self.truth.mask
        window = mask.window.grown(max(mask.window.size) // 2 + 1) & GRID
        inside = mask.within(window)
        inwards, outwards = distances(inside), distances(~inside)
        shares = np.where(inside, inwards, 1 - outwards) + looseness * inwards.max()
        coverage = np.zeros_like(self.coverage)
        coverage[window.slices] = (255 * shares.clip(0, 1)).round() * ~self.truth.ignored.within(window)
        return replace(self, truth=replace(self.truth, mask=Mask.from_bits(coverage > 127)), coverage=coverage)

    def is_nested_with(self, other: Target) -> bool:
        """Whether one lies mostly within the other and they differ in label, like a face and its skin."""
        own, theirs = self.truth.mask, other.truth.mask
        return self.truth.label != other.truth.label and 2 * own.overlap(theirs) > min(own.area, theirs.area)


@dataclass(frozen=True)
class Lesson:
    embedding: Embedding
    is_zoomed: bool
    targets: Sequence[Target]


def prepare_lessons(
    examples: Iterable[Example], encoder: ImageEncoder, rng: np.random.Generator, on_image: Callable[[], None]
) -> list[Lesson]:
    """Each image whole and, as when clicks are served, a crop where it has small objects."""
    lessons: list[Lesson] = []
    for example in examples:
        image, truths = example.load()
        scene = LocalScene(image, encoder, example.stored)
        crops = {scene.size.window}
        if sum(lesson.is_zoomed for lesson in lessons) < _MAX_CROPS:
            crops.add(busiest_crop(truths, scene.size))
        for crop in sorted(crops):
            view = View(crop, encoder.family)
            shown = [truth for truth in truths if not zoom.is_cut_off(truth.mask.window, crop, scene.size)]
            chosen = (_target(shown[index], view) for index in rng.permutation(len(shown))[:_MAX_OBJECTS_PER_VIEW])
            if targets := [target for target in chosen if target.truth.mask.area >= _MIN_CELLS]:
                lessons.append(
                    Lesson(
                        scene.embedding(crop).to(encoder.hardware.device, torch.float16),
                        crop != scene.size.window,
                        targets,
                    )
                )
        on_image()
    return lessons


def busiest_crop(truths: Sequence[Truth], size: Size) -> Window:
    """The crop that most objects would be clicked in. Each costs a run of the encoder, so few are taken."""
    crops = Counter(zoom.choose_crop(truth.mask.window, size) for truth in truths)
    del crops[size.window]
    return max(crops, key=crops.__getitem__, default=size.window)


def _target(truth: Truth, view: View) -> Target:
    def box_in_cells(box: Box | Window) -> Box:
        return Box(*view.to_cells(box.left, box.top), *view.to_cells(box.right, box.bottom))

    def in_cells(prompt: Prompt) -> Prompt:
        if isinstance(prompt, Point):
            return Point(*view.to_cells(prompt.x, prompt.y), prompt.positive)
        return box_in_cells(prompt)

    coverage = view.coverage(truth.mask)
    on_grid = replace(
        truth,
        mask=Mask.from_bits(coverage > 0.5),
        ignored=truth.ignored if truth.ignored.is_empty else Mask.from_bits(view.coverage(truth.ignored) > 0.5),
        prompts=tuple(in_cells(it) for it in truth.prompts if not (it.window & view.crop).is_empty),
    )
    return Target(on_grid, (coverage * 255).round().astype(np.uint8), box_in_cells(truth.mask.window))
