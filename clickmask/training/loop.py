"""The training loop.

Objects are worked through round by round, as a labeler would, and every round is a training step whose
logits prompt the next. So no run of the decoder is spent only on simulating clicks. Several batches take
turns, so that consecutive steps see different objects.
"""

from collections import deque
from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np
import torch

from clickmask.models.checkpoint import Checkpoint
from clickmask.models.decoder import MaskDecoder
from clickmask.models.device import Hardware
from clickmask.training.episodes import WHOLE_SHARE, Batch, draw_batch, is_small
from clickmask.training.lessons import Lesson
from clickmask.training.options import TrainingOptions
from clickmask.training.recipes import RECIPES
from clickmask.training.rounds import Rounds

_LEARNING_RATE = 2e-4
_KEPT_SHARE = 0.6
_BATCHES_IN_TURN = 12
_FOCUSED_COST = 0.25  # Of a step on whole images.


def default_steps(lessons: Sequence[Lesson], images: int) -> int:
    """More for more images, and more where they are cheap because most objects are small."""
    focused = (1 - WHOLE_SHARE) * fmean(fmean(map(is_small, lesson.targets)) for lesson in lessons)
    return round(min(max(300, 15 * images), 1000) / (focused * _FOCUSED_COST + 1 - focused))


def train(
    checkpoint: Checkpoint,
    hardware: Hardware,
    lessons: Sequence[Lesson],
    options: TrainingOptions,
    steps: int,
    on_step: Callable[[], None],
) -> MaskDecoder:
    """Always starts from the checkpoint, so that a version depends only on its data and options."""
    labels = sorted({target.truth.label for lesson in lessons for target in lesson.targets} - {None}, key=str)
    decoder = MaskDecoder.load(checkpoint, hardware, list(map(str, labels)))
    torch.manual_seed(options.seed)
    rng = np.random.default_rng(options.seed)
    recipe = RECIPES[options.recipe](rng)
    # Label embeddings start at zero, and have further to go.
    groups = [
        {"params": [it for it in decoder.parameters() if it is not decoder.label_embed]},
        {"params": [decoder.label_embed]},
    ]
    start = [parameter.detach().clone() for parameter in groups[0]["params"]]
    optimizer = torch.optim.AdamW(groups, weight_decay=0, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer,
        [_LEARNING_RATE, 30 * _LEARNING_RATE],
        max(steps, 20) + 1,
        pct_start=0.15,
        cycle_momentum=False,
    )

    rounds, waiting = Rounds(decoder, recipe), deque[Batch]()
    for step in range(steps):
        if len(waiting) < _BATCHES_IN_TURN:
            waiting.appendleft(draw_batch(lessons, decoder, recipe, rng, step / steps))
        rounds.play(batch := waiting.popleft())
        optimizer.step()
        schedule.step()
        if batch.rounds_left:
            waiting.append(batch)
        on_step()

    # Part of the way back to the start, a model keeps what it learned and loses most of what it memorised.
    with torch.no_grad():
        for parameter, initial in zip(groups[0]["params"], start, strict=True):
            parameter.lerp_(initial, 1 - _KEPT_SHARE)
    return decoder
