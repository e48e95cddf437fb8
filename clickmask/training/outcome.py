"""What any kind of run ends with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from clickmask.evaluation import report
from clickmask.prelabeling.options import Habits
from clickmask.training.options import TrainingOptions

type OnProgress = Callable[[str, float], None]


@dataclass(frozen=True)
class Outcome:
    weights: bytes
    labels: Sequence[str]
    options: TrainingOptions
    is_better: bool
    reason: str
    figures: Mapping[str, Any]  # With `before` and `after`.
    page: report.Page
    habits: Habits | None = None
    base_draws_boxes: bool = False


def counter(on_progress: OnProgress, stage: str, total: int) -> Callable[[], None]:
    """Starts a stage, and returns what to call after each of its steps."""
    done = count(1)
    on_progress(stage, 0)
    return lambda: on_progress(stage, next(done) / total)
