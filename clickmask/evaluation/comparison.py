"""Our policy beside the baseline, on the same objects, with and without fine-tuning."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from clickmask.errors import InputError
from clickmask.evaluation import report
from clickmask.evaluation.examples import Example
from clickmask.evaluation.trials import Policy, Summary, Trial, baseline_policy, run_trial, served_policy, summarize
from clickmask.models.decoder import MaskDecoder
from clickmask.models.encoders import ImageEncoder
from clickmask.segmentation.predictor import Predictor
from clickmask.segmentation.scene import LocalScene
from clickmask.segmentation.segmenter import Segmenter

_WORST_SHOWN = 12


@dataclass(frozen=True)
class Method:
    """One column of a comparison."""

    title: str
    model_name: str
    get_policy: Callable[[str | None], Policy]  # For an object's label.


def create_methods(model_name: str, base: MaskDecoder, tuned: tuple[str, Segmenter] | None = None) -> dict[str, Method]:
    """By JSON key. `clickmask` is what would be served: `tuned`, a version's name and segmenter, or else `base`.

    Beside a tuned version, `base` separates the gain of fine-tuning from that of the policy.
    """
    baseline = baseline_policy(Predictor(base))
    methods = {"baseline": Method("baseline", model_name, lambda _: baseline)}
    get_base_policy = partial(served_policy, Segmenter(base))
    if not tuned:
        return methods | {"clickmask": Method("clickmask", model_name, get_base_policy)}
    version_name, segmenter = tuned
    return methods | {
        "base": Method("base", model_name, get_base_policy),
        "clickmask": Method("tuned", version_name, partial(served_policy, segmenter)),
    }


@dataclass
class Comparison:
    methods: Mapping[str, Method]
    trials: dict[str, list[Trial]]  # By the keys of `methods`.
    worst: list[tuple[tuple[float, float], list[report.Picture]]] = field(default_factory=list)
    images: int = 0
    crops: int = 0
    encoder_seconds: float = 0

    def to_json(self) -> dict[str, object]:
        summaries = {
            key: {"model": method.model_name, **summarize(self.trials[key]).model_dump()}
            for key, method in self.methods.items()
        }
        return {"images": self.images, "crops": self.crops, **summaries}

    def create_tables(self) -> list[report.Table]:
        return [report.summary_table(self._summaries_by_title), *report.label_table(self._trials_by_title)]

    def page(self, title: str) -> str:
        return report.Page(
            [self.describe()],
            self.create_tables(),
            {name: summary.iou_per_click for name, summary in self._summaries_by_title.items()},
            report.Gallery("The worst objects", report.CLICK_LEGEND, [pictures for _, pictures in self.worst]),
        ).render(title)

    def describe(self) -> str:
        models = ", ".join(f"{method.title} is {method.model_name}" for method in self.methods.values())
        return (
            f"Models: {models}. "
            f"{len(self.trials['clickmask'])} objects in {self.images} images. Zoom needed {self.crops} crops. "
            f"An embedding took {self.encoder_seconds / (self.images + self.crops):.2f} s."
        )

    @property
    def _trials_by_title(self) -> dict[str, list[Trial]]:
        return {method.title: self.trials[key] for key, method in self.methods.items()}

    @property
    def _summaries_by_title(self) -> dict[str, Summary]:
        return {title: summarize(trials) for title, trials in self._trials_by_title.items()}


def compare(
    examples: Iterable[Example],
    encoder: ImageEncoder,
    methods: Mapping[str, Method],
    sloppy: bool,
    on_object: Callable[[], None],
) -> Comparison:
    """`methods` come from `create_methods`."""
    comparison = Comparison(methods, {key: [] for key in methods})
    for example in examples:
        image, truths = example.load()
        scene = LocalScene(image, encoder)
        for truth in truths:
            for key, method in methods.items():
                hand = np.random.default_rng(len(comparison.trials[key])) if sloppy else None
                comparison.trials[key].append(run_trial(method.get_policy(truth.label), scene, truth, sloppy=hand))
            ours = comparison.trials["clickmask"][-1]
            rank = (-ours.clicks_to(0.9), ours.ious[-1])
            if len(comparison.worst) < _WORST_SHOWN or rank < comparison.worst[-1][0]:
                pictures = [report.picture(image, truth, ours.mask, ours.clicks, example.name)]
                comparison.worst = sorted([*comparison.worst, (rank, pictures)])[:_WORST_SHOWN]
            on_object()
        comparison.images += bool(truths)
        comparison.crops += len(scene.embedded - {scene.size.window})
        comparison.encoder_seconds += scene.encoder_seconds
    if not comparison.images:
        raise InputError("None of the images could be used.")
    return comparison
