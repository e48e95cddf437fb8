"""Whether a candidate has proved itself on the held-out images."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice

import numpy as np

from clickmask.evaluation import report
from clickmask.evaluation.examples import Example
from clickmask.evaluation.trials import Trial, box_iou, run_trial, served_policy
from clickmask.geometry import Floats, Size, Window
from clickmask.models.encoders import ImageEncoder
from clickmask.prompts import Point
from clickmask.segmentation import zoom
from clickmask.segmentation.scene import LocalScene
from clickmask.segmentation.segmenter import Segmenter
from clickmask.segmentation.simulation import Truth
from clickmask.training.control import Probe, use_of_image
from clickmask.training.lessons import busiest_crop

_MIN_TRIALS_PER_IMAGE, _MAX_TRIALS_PER_IMAGE = 4, 24
_SCORED_CLICKS = 5
# The report counts clicks, so some objects of each image are played for longer.
_REPORTED_OBJECTS, _REPORTED_CLICKS = 6, 10
# A mask that a model drew and a person let pass is good enough, not the truth. Reproducing it more exactly
# than this earns nothing, or the model that drew it could never be beaten.
ACCEPTABLE_IOU = 0.85
_MAX_BOX_LOSS = 0.02  # Even if it could be chance.
_PROBED_OBJECTS, _MIN_USE_OF_IMAGE = 6, 0.02
_PICTURES = 8


@dataclass(frozen=True)
class Verdict:
    is_better: bool
    reason: str
    gain: float
    chance: float


@dataclass
class Examination:
    """The lists of numbers have one for each image."""

    trials: dict[str, list[Trial]] = field(default_factory=lambda: {"before": [], "after": []})
    gains: list[float] = field(default_factory=list)
    box_gains: list[float] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    use_of_image: list[float] = field(default_factory=list)
    pictures: list[list[report.Picture]] = field(default_factory=list)
    base_draws_boxes: bool = False

    def add(self, before: Sequence[Trial], after: Sequence[Trial], truths: Sequence[Truth]) -> None:
        """One image's trials."""
        for name, trials in (("before", before), ("after", after)):
            self.trials[name] += [trial for trial in trials if len(trial.ious) == _REPORTED_CLICKS]
        weights = [truth.weight for truth in truths]
        gains = np.average(_capped_ious(after, truths) - _capped_ious(before, truths), axis=0, weights=weights)
        self.gains.append(float(gains[:-1].mean()))
        self.box_gains.append(float(gains[-1]))
        self.weights.append(float(np.mean(weights)))

    @property
    def box_gain(self) -> float:
        return float(np.average(self.box_gains, weights=self.weights))

    def verdict(self, allowed_risk: float) -> Verdict:
        verdict = weigh(f"Mean IoU over {_SCORED_CLICKS} clicks", self.gains, self.weights, allowed_risk)
        are_boxes_worse = chance_of((-np.multiply(self.box_gains, self.weights)).tolist()) <= 0.05
        if np.mean(self.use_of_image) < _MIN_USE_OF_IMAGE or chance_of(self.use_of_image) > 0.05:
            fault = "The new model does as well on the wrong image. Check that the masks match their images."
        elif verdict.is_better and (self.box_gain < -_MAX_BOX_LOSS or are_boxes_worse):
            fault = f"{verdict.reason} But IoU from a box fell by {-self.box_gain:.3f}."
        else:
            return verdict
        return replace(verdict, is_better=False, reason=fault)


def weigh(measure: str, gains: Sequence[float], weights: Sequence[float], allowed_risk: float) -> Verdict:
    """Whether the gains, one for each held-out image, are more than chance would explain."""
    gain, chance = float(np.average(gains, weights=weights)), chance_of(np.multiply(gains, weights).tolist())
    measured = f"{measure} changed by {gain:+.3f} on {len(gains)} held-out images"
    odds = f"p = {chance:.4f}, and up to {allowed_risk:.4f} passes"
    if gain <= 0:
        return Verdict(False, f"{measured}: the new model is no better.", gain, chance)
    if chance > allowed_risk:
        return Verdict(False, f"{measured}, which could be chance ({odds}). Annotate more images.", gain, chance)
    return Verdict(True, f"{measured} ({odds}).", gain, chance)


def chance_of(gains: Sequence[float]) -> float:
    """How likely a sum this large is if each gain could as well have been a loss: a sign-flip test."""
    count = len(gains)
    if count <= 16:
        flips = np.arange(2**count)[:, None] >> np.arange(count) & 1
    else:
        flips = np.random.default_rng(0).integers(2, size=(2**16, count))
        flips[0] = 0
    return float(np.mean(flips @ np.array(gains) <= 1e-12))


def examine(
    examples: Iterable[Example],
    encoder: ImageEncoder,
    base: Segmenter,
    in_service: Segmenter,
    candidate: Segmenter,
    on_image: Callable[[], None],
) -> Examination:
    """Where SAM's boxes are good already, training only disturbs them. The candidate then leaves them to `base`."""
    alone, helped = Examination(), Examination(base_draws_boxes=True)
    probes, pictures = [], list[list[report.Picture]]()
    for example in examples:
        image, truths = example.load()
        scene = LocalScene(image, encoder, example.stored)
        # A large image could ask for dozens of crops, so all models get the same two views.
        crops = (scene.size.window, busiest_crop(truths, scene.size))
        rivals = {"before": in_service.within(crops), "after": candidate.within(crops)}
        chosen = _choose_objects(truths, scene.size, crops)
        # An image with few objects gets several labelers, which steadies its figure.
        played = list(islice(cycle(chosen), max(len(chosen), _MIN_TRIALS_PER_IMAGE)))
        before, after = (_play(segmenter, scene, played, len(chosen)) for segmenter in rivals.values())
        alone.add(before, after, played)
        base_ious = (box_iou(served_policy(base.within(crops), None), scene, truth) for truth in played)
        with_base = [replace(trial, box_iou=iou) for trial, iou in zip(after, base_ious, strict=True)]
        helped.add(before, with_base, played)

        if len(pictures) < _PICTURES:
            click = before[0].clicks[0]
            pictures.append(
                [_picture(it, scene, chosen[0], click, f"{example.name}, {name}") for name, it in rivals.items()]
            )
        probes.append(Probe.of(scene, chosen[:_PROBED_OBJECTS]))
        on_image()

    better = max(alone, helped, key=lambda it: it.box_gain)
    return replace(better, pictures=pictures, use_of_image=use_of_image(candidate, probes))


def _play(segmenter: Segmenter, scene: LocalScene, truths: Sequence[Truth], distinct: int) -> list[Trial]:
    """Those after the first `distinct` repeat an object, with a sloppy labeler."""
    trials = []
    for index, truth in enumerate(truths):
        clicks = _REPORTED_CLICKS if index < min(distinct, _REPORTED_OBJECTS) else _SCORED_CLICKS
        hand = np.random.default_rng(index) if index >= distinct else None
        trials.append(run_trial(served_policy(segmenter, truth.label), scene, truth, clicks, 0.92, hand))
    return trials


def _capped_ious(trials: Sequence[Trial], truths: Sequence[Truth]) -> Floats:
    """For each trial, the IoU after each scored click and then from a box."""
    ious = [[*trial.ious[:_SCORED_CLICKS], trial.box_iou] for trial in trials]
    return np.minimum(ious, [[_ceiling(truth)] for truth in truths], dtype=np.float32)


def _picture(segmenter: Segmenter, scene: LocalScene, truth: Truth, click: Point, name: str) -> report.Picture:
    return report.picture(
        scene.image, truth, segmenter.labeled(truth.label).segment(scene, [click]).mask, [click], name
    )


def _ceiling(truth: Truth) -> float:
    return 1 if truth.weight == 1 else ACCEPTABLE_IOU


def _choose_objects(truths: Sequence[Truth], size: Size, crops: Sequence[Window]) -> list[Truth]:
    """The best evidence among those that would be clicked in one of `crops`."""
    cheap = [truth for truth in truths if zoom.choose_crop(truth.mask.window, size) in crops]
    shuffled = [cheap[index] for index in np.random.default_rng(0).permutation(len(cheap))]
    return sorted(shuffled, key=lambda truth: -truth.weight)[:_MAX_TRIALS_PER_IMAGE]
