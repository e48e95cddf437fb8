"""Which of a project's images are kept from training, for good, to judge every version by."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import compress

from pydantic import BaseModel

from clickmask.errors import InputError
from clickmask.images.likeness import Lookalikes

MIN_HELD_OUT = 8
MIN_TRAINING = 4
MIN_IMAGES = MIN_HELD_OUT + MIN_TRAINING
MAX_HELD_OUT = 32
IMAGES_PER_HELD_OUT = 3
_FALSE_PROMOTION_RISK = 0.05


class SeenImage(BaseModel):
    digest: str
    source_key: str
    thumbnail: str
    is_held_out: bool = False


@dataclass
class Split:
    """Positions in the list that was split."""

    training: list[int] = field(default_factory=list)
    held_out: list[int] = field(default_factory=list)
    duplicates: list[int] = field(default_factory=list)  # Of held-out images: neither trained on nor counted.


class Ledger(BaseModel):
    """Every image that a run has used, and the holdouts on which a candidate has lost."""

    images: dict[str, SeenImage] = {}
    lost_on: list[list[str]] = []

    def split(self, images: Sequence[SeenImage], precious: Collection[str] = ()) -> Split:
        """Gives each new image a side. An image never changes sides, and lookalikes share one.

        The `precious` digests are the last to be held out.
        """
        split, wanted = Split(), min(max(MIN_HELD_OUT, len(images) // IMAGES_PER_HELD_OUT), MAX_HELD_OUT)
        lookalikes = Lookalikes()
        for image in self.images.values():
            lookalikes.add(image.thumbnail)
        # Known images first, to learn how many are wanted; then by digest, which is as good as at random.
        ranks = [(it.digest not in self.images, it.digest in precious, it.digest) for it in images]
        for index in sorted(range(len(images)), key=ranks.__getitem__):
            image = images[index]
            if image.digest not in self.images:
                sides = {other.is_held_out for other in compress(self.images.values(), lookalikes.of(image.thumbnail))}
                if True in sides:
                    split.duplicates.append(index)
                    continue
                image = image.model_copy(update={"is_held_out": not sides and len(split.held_out) < wanted})
                self.images[image.digest] = image
                lookalikes.add(image.thumbnail)
            if not self.images[image.digest].is_held_out:
                split.training.append(index)
            else:
                is_repeat = any(images[other].digest == image.digest for other in split.held_out)
                (split.duplicates if is_repeat else split.held_out).append(index)

        lacking = max(0, MIN_HELD_OUT - len(split.held_out)) + max(0, MIN_TRAINING - len(split.training))
        if lacking:
            raise too_few(len(split.held_out) + len(split.training), lacking)
        return split

    def allowed_risk(self, held_out: Sequence[str]) -> float:
        """Shrinks with each loss on much the same images, so that all tries together risk little more than one."""
        losses = sum(2 * len(set(earlier) & set(held_out)) >= len(held_out) for earlier in self.lost_on)
        return _FALSE_PROMOTION_RISK / (1 + losses) ** 2


def too_few(usable: int, lacking: int) -> InputError:
    return InputError(
        f"Training needs at least {MIN_IMAGES} different images with accepted masks: {MIN_HELD_OUT} to test on "
        f"and {MIN_TRAINING} to learn from. There are {usable}, so annotate {lacking} more."
    )
