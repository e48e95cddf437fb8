"""Lets the simulated labeler work on objects, and sums up how it went."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import fmean, median

import numpy as np
from pydantic import BaseModel

from clickmask.evaluation.noc import MAX_CLICKS
from clickmask.geometry import Mask
from clickmask.prompts import Box, Point, Prompt
from clickmask.segmentation.predictor import Predictor
from clickmask.segmentation.scene import LocalScene, Scene
from clickmask.segmentation.segmenter import Segmenter
from clickmask.segmentation.simulation import Truth, simulate
from clickmask.segmentation.view import View

type Policy = Callable[[Scene, Sequence[Prompt]], Mask]


@dataclass(frozen=True)
class Trial:
    """One object under one policy."""

    label: str | None
    ious: list[float]  # After each click, up to the limit. Once the labeler is content, the last one repeats.
    box_iou: float
    clicks: list[Point]
    mask: Mask
    contradicted: int
    seconds: list[float]  # For each click, without the encoder.

    def clicks_to(self, iou: float) -> int:
        """The limit, if it was never reached."""
        return next((count for count, reached in enumerate(self.ious, 1) if reached >= iou), len(self.ious))


class Summary(BaseModel):
    objects: int
    noc_85: float
    noc_90: float
    failures_85: int
    failures_90: int
    iou_per_click: list[float]
    box_iou: float
    contradicted_share: float
    median_click_ms: float

    @property
    def max_clicks(self) -> int:
        """The click limit behind `noc_85`, `noc_90` and the failure counts."""
        return len(self.iou_per_click)


def served_policy(segmenter: Segmenter, label: str | None) -> Policy:
    return lambda scene, prompts: segmenter.labeled(label).segment(scene, prompts).mask


def baseline_policy(predictor: Predictor) -> Policy:
    """All prompts at once and the best of three masks, as Label Studio's SAM 2 example does it."""

    def segment(scene: Scene, prompts: Sequence[Prompt]) -> Mask:
        view = View(scene.size.window, predictor.family)
        candidates = predictor.predict(scene.embedding(view.crop), view, prompts)
        return view.to_mask(candidates.logits(1 + int(candidates.scores[1:].argmax())))

    return segment


def run_trial(
    policy: Policy,
    scene: LocalScene,
    truth: Truth,
    max_clicks: int = MAX_CLICKS,
    content_at: float = 0.9,
    sloppy: np.random.Generator | None = None,
) -> Trial:
    seconds: list[float] = []

    def timed(prompts: Sequence[Prompt]) -> Mask:
        start = time.perf_counter() - scene.encoder_seconds
        mask = policy(scene, prompts)
        seconds.append(time.perf_counter() - scene.encoder_seconds - start)
        return mask

    ious, contradicted = [], 0
    for clicks, mask in islice(simulate(timed, truth, sloppy), max_clicks):
        ious.append(truth.iou(mask))
        contradicted += mask.contains(clicks[-1].x, clicks[-1].y) != clicks[-1].positive
        if ious[-1] >= content_at:
            break
    ious += ious[-1:] * (max_clicks - len(ious))
    return Trial(truth.label, ious, box_iou(policy, scene, truth), clicks, mask, contradicted, seconds)


def box_iou(policy: Policy, scene: Scene, truth: Truth) -> float:
    return truth.iou(policy(scene, [Box(*truth.mask.window)]))


def summarize(trials: Sequence[Trial]) -> Summary:
    seconds = [each for trial in trials for each in trial.seconds]
    return Summary(
        objects=len(trials),
        noc_85=fmean(trial.clicks_to(0.85) for trial in trials),
        noc_90=fmean(trial.clicks_to(0.9) for trial in trials),
        failures_85=sum(max(trial.ious) < 0.85 for trial in trials),
        failures_90=sum(max(trial.ious) < 0.9 for trial in trials),
        iou_per_click=np.mean([trial.ious for trial in trials], axis=0).round(4).tolist(),
        box_iou=fmean(trial.box_iou for trial in trials),
        contradicted_share=sum(trial.contradicted for trial in trials) / len(seconds),
        median_click_ms=1000 * median(seconds),
    )
