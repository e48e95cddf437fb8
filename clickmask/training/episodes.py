"""Which objects are practised together, and the prompts that each has had so far."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np
from torch import Tensor

from clickmask.geometry import NO_MASK, Mask, Window
from clickmask.models.decoder import MaskDecoder
from clickmask.models.family import CELLS_PER_TOKEN, GRID
from clickmask.models.focus import Focus
from clickmask.prompts import Box, Point, Prompt
from clickmask.training.lessons import Lesson, Target
from clickmask.training.recipes import Recipe

WHOLE_SHARE = 0.08  # The last steps see whole images, as clicks will.
_BATCH = 4
_BOX_SHARE = 0.25
_UNLABELED_SHARE = 0.15  # Keeps the model good for a label that it has not seen.
_REPLAYED_SHARE = 0.5
_REDRAWN_SHARE = 0.5
_LOOSENESS = 0.25
_FOCUS_SIDE = 20


@dataclass
class Episode:
    lesson: Lesson
    target: Target
    label: int
    script: list[Prompt]  # Prompts to give before any are simulated.
    prompts: list[Prompt] = field(default_factory=list)
    mask: Mask = NO_MASK

    @property
    def label_decides(self) -> bool:
        return self.label > 0 and any(map(self.target.is_nested_with, self.lesson.targets))

    def prompt(self, recipe: Recipe) -> None:
        truth = self.target.truth
        self.prompts += [self.script.pop(0)] if self.script else recipe.clicks(truth, self.mask, self.prompts)


@dataclass
class Batch:
    episodes: list[Episode]
    rounds_left: int
    focus: Focus | None
    logits: Tensor | None = None  # Of the last round.

    @property
    def windows(self) -> Sequence[Window]:
        """The cells that are decoded for each episode."""
        return self.focus.windows if self.focus else [GRID] * len(self.episodes)


def draw_batch(
    lessons: Sequence[Lesson], decoder: MaskDecoder, recipe: Recipe, rng: np.random.Generator, progress: float
) -> Batch:
    has_box, episodes = rng.random() < _BOX_SHARE, list[Episode]()
    first = next(drawn := _draw_targets(lessons, rng))
    are_small = is_small(first[1])
    # Small objects come in batches of their own, which can be decoded in windows.
    others = (it for it in drawn if is_small(it[1]) == are_small)
    for lesson, target in chain([first], islice(others, _BATCH - 1)):
        # People draw small objects now tighter, now looser, and only their clicks can say which.
        if are_small and not has_box and rng.random() < _REDRAWN_SHARE:
            target = target.redrawn(rng.uniform(-_LOOSENESS, _LOOSENESS))
        script = _labelers_prompts(target, has_box) if rng.random() < _REPLAYED_SHARE else []
        label = decoder.label_index(target.truth.label) if rng.random() > _UNLABELED_SHARE else 0
        episodes.append(Episode(lesson, target, label, script or ([recipe.box(target.box)] if has_box else [])))

    centres = [episode.target.truth.mask.window.centre for episode in episodes]
    is_focused = are_small and progress < 1 - WHOLE_SHARE
    focus = Focus.around(centres, _FOCUS_SIDE, decoder.grid.device) if is_focused else None
    return Batch(episodes, recipe.rounds(progress), focus)


def is_small(target: Target) -> bool:
    return max(target.truth.mask.window.size) <= 0.6 * _FOCUS_SIDE * CELLS_PER_TOKEN


def _draw_targets(lessons: Sequence[Lesson], rng: np.random.Generator) -> Iterator[tuple[Lesson, Target]]:
    """In proportion to their weight as evidence."""

    def draw(weights: list[float]) -> int:
        return int(rng.choice(len(weights), p=np.divide(weights, sum(weights))))

    best_evidence = [max(target.truth.weight for target in it.targets) for it in lessons]
    while True:
        lesson = lessons[draw(best_evidence)]
        yield lesson, lesson.targets[draw([it.truth.weight for it in lesson.targets])]


def _labelers_prompts(target: Target, has_box: bool) -> list[Prompt]:
    """Those that the final mask still agrees with, if they start the way the batch does."""
    mask = target.truth.mask
    prompts = [it for it in target.truth.prompts if isinstance(it, Box) or mask.contains(it.x, it.y) == it.positive]
    if not prompts or isinstance(prompts[0], Box) != has_box:
        return []
    return [] if isinstance(prompts[0], Point) and not prompts[0].positive else prompts
