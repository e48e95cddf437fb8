"""One run of fine-tuning, from images to a verdict: train, then compare with the version in service."""

from collections.abc import Sequence

import numpy as np

from clickmask.errors import InputError
from clickmask.evaluation import report
from clickmask.evaluation.examples import Example
from clickmask.evaluation.trials import summarize
from clickmask.models.checkpoint import Checkpoint
from clickmask.models.encoders import ImageEncoder
from clickmask.segmentation.segmenter import Segmenter
from clickmask.training.gate import examine
from clickmask.training.lessons import prepare_lessons
from clickmask.training.loop import default_steps, train
from clickmask.training.options import TrainingOptions
from clickmask.training.outcome import OnProgress, Outcome, counter


def fine_tune(
    checkpoint: Checkpoint,
    encoder: ImageEncoder,
    base: Segmenter,
    in_service: Segmenter,
    training: Sequence[Example],
    held_out: Sequence[Example],
    options: TrainingOptions,
    allowed_risk: float,
    on_progress: OnProgress,
) -> Outcome:
    hardware, rng = encoder.hardware, np.random.default_rng(options.seed)
    if not (lessons := prepare_lessons(training, encoder, rng, counter(on_progress, "Embedding", len(training)))):
        raise InputError("The annotated objects are all too small to learn from.")
    steps = options.steps or default_steps(lessons, len(training))
    trained = train(checkpoint, hardware, lessons, options, steps, counter(on_progress, "Training", steps))
    del lessons

    # What is tested is what would be served: the stored weights, loaded as a backend loads them.
    weights = trained.to_bytes()
    candidate = base.tuned(weights, trained.labels)
    found = examine(held_out, encoder, base, in_service, candidate, counter(on_progress, "Testing", len(held_out)))
    verdict, summaries = found.verdict(allowed_risk), {name: summarize(it) for name, it in found.trials.items()}
    page = report.Page(
        [
            f"{checkpoint.name} learned from {len(training)} images, by the {options.recipe} recipe in {steps} steps. "
            f"The figures are a simulated labeler's on {len(held_out)} held-out images.",
            *["The base model was better at boxes, and keeps drawing their first masks."] * found.base_draws_boxes,
        ],
        [report.summary_table(summaries), *report.label_table(found.trials)],
        {name: summary.iou_per_click for name, summary in summaries.items()},
        report.Gallery("After one click", report.CLICK_LEGEND, found.pictures),
    )
    used = options.model_copy(update={"steps": steps})
    figures = vars(verdict) | summaries
    return Outcome(
        weights,
        trained.labels,
        used,
        verdict.is_better,
        verdict.reason,
        figures,
        page,
        base_draws_boxes=found.base_draws_boxes,
    )
