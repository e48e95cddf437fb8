"""How good pre-labels are."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from clickmask.geometry import NO_MASK, Mask, union_of
from clickmask.prelabeling.proposals import Proposal
from clickmask.segmentation.simulation import Truth


@dataclass
class Tally:
    """Of one image, or of several added up. The counters are by label."""

    matched: Counter[str | None] = field(default_factory=Counter)
    proposed: Counter[str | None] = field(default_factory=Counter)
    wanted: Counter[str | None] = field(default_factory=Counter)
    shared_pixels: Counter[str | None] = field(default_factory=Counter)
    joint_pixels: Counter[str | None] = field(default_factory=Counter)

    def __add__(self, other: Tally) -> Tally:
        return Tally(*(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def f1(self) -> float:
        """Of objects."""
        return 2 * self.matched.total() / max(self.proposed.total() + self.wanted.total(), 1)

    @property
    def ious(self) -> dict[str | None, float]:
        """Of each label's pixels."""
        return {label: self.shared_pixels[label] / joint for label, joint in self.joint_pixels.items() if joint}

    @property
    def mean_iou(self) -> float:
        return fmean(self.ious.values()) if self.ious else 0


def tally(
    proposals: Sequence[Proposal], truths: Sequence[Truth], unknown: Mask = NO_MASK, match_iou: float = 0.5
) -> Tally:
    """Nothing in `unknown` is held against a proposal.

    One without a label may match any object, and its pixels count for the commonest label.
    """
    found = Tally(wanted=Counter(truth.label for truth in truths))
    commonest = next((label for label, _ in found.wanted.most_common(1)), None)
    waiting, given = list(truths), dict[str | None, list[Mask]]()
    for proposal in proposals:
        mask, label = proposal.mask, proposal.label or commonest
        near = (it for it in waiting if not (it.mask.window & mask.window).is_empty)
        if match := next(
            (it for it in near if proposal.label in (None, it.label) and it.mask.iou(mask) > match_iou), None
        ):
            waiting.remove(match)
            found.matched[match.label] += 1
        if match or 2 * mask.overlap(unknown) < mask.area:
            found.proposed[match.label if match else label] += 1
        given.setdefault(label, []).append(mask)
    for label in given.keys() | found.wanted.keys():
        ours, theirs = union_of(given.get(label, [])), union_of([it.mask for it in truths if it.label == label])
        found.shared_pixels[label] = shared = ours.overlap(theirs)
        found.joint_pixels[label] = theirs.area + max(ours.area - shared - ours.overlap(unknown), 0)
    return found
