"""What a pre-labeler finds in an image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from clickmask.geometry import Mask, union_of
from clickmask.prelabeling.options import Style
from clickmask.segmentation.scene import Scene


@dataclass(frozen=True)
class Proposal:
    mask: Mask
    score: float
    label: str | None = None


@dataclass(frozen=True)
class Proposals:
    """No two objects overlap. `confidence` is low where a person's work would teach the most."""

    objects: Sequence[Proposal]
    confidence: float

    def arranged(self, style: Style, default_label: str | None = None) -> list[Proposal]:
        """Objects that are left without a label may be of any, so they stay apart."""
        objects = [replace(it, label=it.label or default_label) for it in self.objects]
        merged = dict.fromkeys(it.label for it in objects if it.label is not None and style.merges(it.label))
        kept = [it for it in objects if it.label not in merged]
        for label in merged:
            parts = [it for it in objects if it.label == label]
            score = np.average([it.score for it in parts], weights=[it.mask.area for it in parts])
            kept.append(Proposal(union_of([it.mask for it in parts]), float(score), label))
        return kept


class Prelabeler(Protocol):
    def propose(self, scene: Scene) -> Proposals: ...
