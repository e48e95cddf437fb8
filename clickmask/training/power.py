"""Whether a holdout is large enough for any candidate to pass the gate."""

from collections.abc import Sequence

from clickmask.errors import InputError
from clickmask.training.gate import chance_of
from clickmask.training.holdout import IMAGES_PER_HELD_OUT, Ledger


def check_power(ledger: Ledger, held_out: Sequence[str], image_count: int, comparison_count: int = 1) -> None:
    """Raises, with the number of images to annotate, if winning on every held-out image would not be significant.

    `held_out` holds digests, and `image_count` includes those images. `comparison_count` tests share the alpha.
    """

    def compute_alpha(digests: Sequence[str]) -> float:
        return ledger.allowed_risk(digests) / comparison_count

    enlarged = list(held_out)
    while _compute_min_p_value(len(enlarged)) > compute_alpha(enlarged):
        enlarged.append(f"new image {len(enlarged)}")
    if new_count := len(enlarged) - len(held_out):
        # Only new images can join the holdout.
        missing_count = max(new_count, IMAGES_PER_HELD_OUT * len(enlarged) - image_count)
        raise InputError(
            f"After the rejected runs on these images, promotion needs p ≤ {compute_alpha(held_out):.2g}, but "
            f"{len(held_out)} held-out images give at best p = {_compute_min_p_value(len(held_out)):.2g}. "
            f"Training needs {len(enlarged)} held-out images, so annotate {missing_count} more."
        )


def _compute_min_p_value(image_count: int) -> float:
    return chance_of([1] * image_count)
