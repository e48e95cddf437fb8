"""Self-contained HTML pages about how well a model does."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from clickmask.evaluation.noc import format_noc_name
from clickmask.evaluation.trials import Summary, Trial, summarize
from clickmask.geometry import Mask, Window
from clickmask.pictures import draw_overlay
from clickmask.prompts import Prompt
from clickmask.segmentation.simulation import Truth

CLICK_LEGEND = "The mask is blue and the true outline yellow. Green clicks add, red ones remove."


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


class Picture(NamedTuple):
    caption: str
    jpeg_base64: str

    @classmethod
    def of(cls, image: Image.Image, caption: str) -> Picture:
        jpeg = io.BytesIO()
        image.save(jpeg, "JPEG", quality=85)
        return cls(caption, base64.b64encode(jpeg.getvalue()).decode())


class Gallery(NamedTuple):
    title: str
    legend: str
    groups: Sequence[Sequence[Picture]]  # Each stands side by side.


@dataclass(frozen=True)
class Page:
    lines: Sequence[str] = ()
    tables: Sequence[Table] = ()
    curves: Mapping[str, Sequence[float]] | None = None  # IoU after each click.
    gallery: Gallery | None = None

    def render(self, title: str) -> str:
        templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
        return templates.get_template("report.html").render(title=title, **vars(self))


def summary_table(summaries: Mapping[str, Summary]) -> Table:
    def column(it: Summary) -> dict[str, str]:
        limit = it.max_clicks
        return {
            _describe_noc(85, limit): f"{it.noc_85:.2f}",
            _describe_noc(90, limit): f"{it.noc_90:.2f}",
            f"Short of 0.85 after {limit} clicks": str(it.failures_85),
            f"Short of 0.90 after {limit} clicks": str(it.failures_90),
            **{f"IoU after click {count}": f"{it.iou_per_click[count - 1]:.3f}" for count in (1, 2, 3, 5)},
            "IoU from a box": f"{it.box_iou:.3f}",
            "Clicks contradicted": f"{it.contradicted_share:.1%}",
            "Median time for a click": f"{it.median_click_ms:.0f} ms",
        }

    columns = [column(summary) for summary in summaries.values()]
    return Table("Clicks", ["", *summaries], [[name, *(it[name] for it in columns)] for name in columns[0]])


def label_table(trials: Mapping[str, Sequence[Trial]]) -> list[Table]:
    """Empty where no object has a label."""
    rows = []
    for label in sorted({trial.label for each in trials.values() for trial in each if trial.label}):
        summaries = [summarize([trial for trial in each if trial.label == label]) for each in trials.values()]
        rows.append([label, str(summaries[0].objects), *(f"{summary.noc_85:.2f}" for summary in summaries)])
    if not rows:
        return []
    return [Table(f"{_describe_noc(85, summaries[0].max_clicks)}, by label", ["Label", "Objects", *trials], rows)]


def _describe_noc(iou_percent: int, max_clicks: int) -> str:
    return f"Clicks to IoU {iou_percent / 100:.2f}, at most {max_clicks} ({format_noc_name(iou_percent, max_clicks)})"


def picture(image: Image.Image, truth: Truth, mask: Mask, prompts: Sequence[Prompt], name: str) -> Picture:
    window = truth.mask.window.grown(max(truth.mask.window.size) // 3 + 8) & Window(0, 0, *image.size)
    clicks = "1 click" if len(prompts) == 1 else f"{len(prompts)} clicks"
    caption = f"{', '.join(filter(None, (name, truth.label)))}: IoU {truth.iou(mask):.2f} after {clicks}"
    return Picture.of(draw_overlay(image, mask, prompts, truth.mask, window, longest_side=480), caption)
