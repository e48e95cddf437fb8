"""One run of training a project's pre-labeler, from marked images to a verdict."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from clickmask.geometry import Mask, Window, islands_of, union_of
from clickmask.models.decoder import MaskDecoder
from clickmask.models.encoders import ImageEncoder
from clickmask.models.family import TOKENS_PER_SIDE
from clickmask.prelabeling.contest import Contest, count_comparisons, has_manual_outlines
from clickmask.prelabeling.learned import Learned, tiles_for
from clickmask.prelabeling.learning import learn
from clickmask.prelabeling.marks import MarkedImage, Marks
from clickmask.prelabeling.options import Habits
from clickmask.prelabeling.proposals import Prelabeler
from clickmask.prelabeling.scout import Scout
from clickmask.prelabeling.sheets import Sheet, all_objects, draw_sheet, split_components
from clickmask.segmentation.scene import LocalScene, Scene
from clickmask.segmentation.simulation import Truth
from clickmask.segmentation.view import View
from clickmask.training.options import TrainingOptions
from clickmask.training.outcome import OnProgress, Outcome, counter

_MAX_SHEETS = 192
_MIN_TILE_SIDE = 768
_STROKE_SHARE = 0.1  # Of its object's area, roughly.


class Student:
    """Learns from some images, and can then say what the marks on others amount to."""

    def __init__(self, images: Sequence[MarkedImage], encoder: ImageEncoder, decoder: MaskDecoder) -> None:
        self._images, self._encoder, self._decoder = images, encoder, decoder
        self._labels, self._tile_side = _survey(images)
        self.steps = self.partial_images = 0

    def learn(self, options: TrainingOptions, on_progress: OnProgress) -> Learned:
        torch.manual_seed(options.seed)
        on_image, areas, studied = counter(on_progress, "Embedding", len(self._images)), [], []
        for marked in self._images:
            image, marks = marked.load()
            scene = LocalScene(image, self._encoder, marked.stored)
            objects, sheets = self._study(scene, marks, _MAX_SHEETS // len(self._images) or 1)
            areas += [truth.mask.area for truth in objects]
            studied.append(sheets)
            on_image()
        sheets = [sheet for each in studied for sheet in each]
        self._scout = Scout(sheets)
        self.partial_images = sum(self._scout.withhold_unmarked(each) for each in studied)

        self.steps = options.steps or min(max(800, 40 * len(sheets)), 3000)
        rng = np.random.default_rng(options.seed)
        network = learn(sheets, self.steps, rng, counter(on_progress, "Training", self.steps))
        habits = Habits(tile_side=self._tile_side, min_area=float(np.percentile(areas, 10)) / 3)
        return Learned(network, self._labels, habits, self._decoder)

    def read(self, scene: Scene, marks: Marks) -> tuple[list[Truth], Mask]:
        """The objects, and where the marks do not tell."""
        objects, sheets = self._study(scene, marks, _MAX_SHEETS)
        self._scout.withhold_unmarked(sheets)
        return objects, union_of([sheet.view.to_mask(0.5 - sheet.known[0].cpu().numpy()) for sheet in sheets])

    def has_manual_outlines(self, marks: Marks) -> bool:
        """What the gate will find for the objects that `read` returns. It needs no embedding and no training."""
        objects = [truth for truth in split_components(marks.objects) if truth.label in self._labels]
        return has_manual_outlines(objects, is_exact=not marks.strokes)

    def _study(self, scene: Scene, marks: Marks, max_tiles: int) -> tuple[list[Truth], list[Sheet]]:
        tiles = _busiest(tiles_for(scene.size, self._tile_side), marks, max_tiles)
        objects = all_objects(marks, self._decoder, scene, tiles)
        sheets = [draw_sheet(scene, View(tile, self._decoder.family), objects, marks, self._labels) for tile in tiles]
        return [truth for truth in objects if truth.label in self._labels], sheets


def learn_prelabeler(
    encoder: ImageEncoder,
    decoder: MaskDecoder,
    in_service: Prelabeler,
    training: Sequence[MarkedImage],
    held_out: Sequence[MarkedImage],
    options: TrainingOptions,
    allowed_risk: float,
    check_power: Callable[[int], None],
    on_progress: OnProgress,
) -> Outcome:
    """`check_power` takes the gate's number of comparisons, and raises if no candidate could pass."""
    student = Student(training, encoder, decoder)
    check_power(count_comparisons(any(student.has_manual_outlines(marked.load()[1]) for marked in held_out)))
    contest = Contest(in_service, candidate := student.learn(options, on_progress))
    on_image = counter(on_progress, "Testing", len(held_out))
    for marked in held_out:
        image, marks = marked.load()
        scene = LocalScene(image, encoder, marked.stored)
        contest.play(marked.name, scene, *student.read(scene, marks), is_exact=not marks.strokes)
        on_image()

    winner, is_better, reason = contest.verdict(allowed_risk)
    facts = (
        f"It learned from {len(training)} images in {student.steps} steps. "
        f"{student.partial_images} of them seemed only partly annotated. "
        f"The figures are from {len(held_out)} held-out images. Around a stroke, SAM's outline stands for the truth."
    )
    return Outcome(
        candidate.network.to_bytes(),
        [label or "" for label in candidate.labels],
        options.model_copy(update={"steps": student.steps}),
        is_better,
        reason,
        {"reason": reason, **contest.figures(winner)},
        replace(contest.page(winner), lines=[facts]),
        candidate.habits.model_copy(update={"redraws": winner == "redrawn"}),
    )


def _survey(images: Sequence[MarkedImage]) -> tuple[list[str | None], int]:
    """The labels, and the side of a tile on which the typical object is two tokens wide."""
    labels, areas = set(), list[float]()
    for marked in images:
        marks = marked.load()[1]
        labels |= {truth.label for truth in (*marks.objects, *marks.strokes)}
        areas += [island.area for truth in marks.objects for island in islands_of(truth.mask)]
        areas += [island.area / _STROKE_SHARE for truth in marks.strokes for island in islands_of(truth.mask)]
    # Beside real labels, a region without one is an object of an unknown class.
    return sorted(labels - {None}, key=str) or [None], max(
        _MIN_TILE_SIDE, round(TOKENS_PER_SIDE / 2 * float(np.median(areas)) ** 0.5)
    )


def _busiest(tiles: Sequence[Window], marks: Marks, count: int) -> list[Window]:
    windows = [truth.mask.window for truth in (*marks.objects, *marks.strokes)]
    return sorted(tiles, key=lambda tile: sum((tile & window).is_empty for window in windows))[:count]
