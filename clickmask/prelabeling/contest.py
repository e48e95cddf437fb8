"""The gate for pre-labelers: a candidate against the one in service, on held-out images."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from clickmask.evaluation import report
from clickmask.geometry import Mask
from clickmask.pictures import draw_objects
from clickmask.prelabeling.learned import Learned
from clickmask.prelabeling.proposals import Prelabeler
from clickmask.prelabeling.scoring import Tally, tally
from clickmask.segmentation.scene import LocalScene
from clickmask.segmentation.simulation import Truth
from clickmask.training.gate import ACCEPTABLE_IOU, weigh

_PICTURES = 6
_MIN_MERIT = 0.15  # Below it, pre-labels take longer to remove than they save.
_WORTH_REDRAWING = 0.005  # A run of the decoder for each object.
_ROUGH_IOU = 0.25
_MEASURE = "The match with the annotations"


def has_manual_outlines(truths: Sequence[Truth], *, is_exact: bool) -> bool:
    """Whether people drew most of an image's outlines. Only such images compare the candidate's two entries."""
    return is_exact and 2 * sum(truth.weight for truth in truths) > len(truths)


def count_comparisons(has_manual_image: bool) -> int:
    """How many entries can win, and so share the alpha."""
    return 2 if has_manual_image else 1


class Contest:
    """The candidate enters twice: with its own outlines, and `redrawn` by SAM's decoder."""

    def __init__(self, in_service: Prelabeler, candidate: Learned) -> None:
        self._in_service, self._candidate = in_service, candidate
        self._tallies = defaultdict[str, list[Tally]](list)
        self._merits = defaultdict[str, list[float]](list)
        self._redrawing_gains: list[float] = []
        self._pictures: list[dict[str, report.Picture]] = []

    def play(self, name: str, scene: LocalScene, truths: Sequence[Truth], unknown: Mask, *, is_exact: bool) -> None:
        own = self._candidate.propose(scene).objects
        entries = {
            "before": self._in_service.propose(scene).objects,
            "own": own,
            "redrawn": self._candidate.redrawn(scene, own),
        }
        # Reproducing what a model drew more exactly than this earns nothing.
        is_by_hand = has_manual_outlines(truths, is_exact=is_exact)
        pictures = {}
        for entry, objects in entries.items():
            self._tallies[entry].append(found := tally(objects, truths, unknown))
            outlines = min(found.mean_iou, 1 if is_by_hand else ACCEPTABLE_IOU)
            # Strokes say where objects are. Their outlines are SAM's, and would flatter segmenting everything.
            merit = (found.f1 + outlines) / 2 if is_exact else tally(objects, truths, unknown, _ROUGH_IOU).f1
            self._merits[entry].append(merit)
            if len(self._pictures) < _PICTURES:
                drawn = draw_objects(scene.image, [it.mask for it in objects], longest_side=480)
                when = "before" if entry == "before" else "after"
                pictures[entry] = report.Picture.of(drawn, f"{name}, {when}: F1 {found.f1:.2f}")
        if pictures:
            drawn = draw_objects(scene.image, [truth.mask for truth in truths], longest_side=480)
            self._pictures.append(pictures | {"truth": report.Picture.of(drawn, f"{name}, as annotated")})
        if is_by_hand:  # Elsewhere the truth may be the decoder's own outline.
            self._redrawing_gains.append(self._merits["redrawn"][-1] - self._merits["own"][-1])

    def verdict(self, allowed_risk: float) -> tuple[str, bool, str]:
        """The better entry, whether it is to be served, and why."""
        winner = "redrawn" if sum(self._redrawing_gains) > _WORTH_REDRAWING * len(self._redrawing_gains) else "own"
        gains = [after - before for before, after in zip(self._merits["before"], self._merits[winner], strict=True)]
        alpha = allowed_risk / count_comparisons(bool(self._redrawing_gains))
        verdict = weigh(_MEASURE, gains, [1] * len(gains), alpha)
        if verdict.is_better and (merit := fmean(self._merits[winner])) < _MIN_MERIT:
            return winner, False, f"{_MEASURE} is only {merit:.2f}. Check that the marks match their images."
        return winner, verdict.is_better, verdict.reason

    def figures(self, winner: str) -> dict[str, dict[str, float]]:
        return {when: {"f1": it.f1, "mean_iou": it.mean_iou} for when, it in self._totals(winner).items()}

    def page(self, winner: str) -> report.Page:
        totals = self._totals(winner).values()
        rows = [
            ["Objects found, as F1 at IoU 0.5", *(f"{it.f1:.3f}" for it in totals)],
            ["Objects missed", *(str(it.wanted.total() - it.matched.total()) for it in totals)],
            ["Regions to remove", *(str(it.proposed.total() - it.matched.total()) for it in totals)],
            ["Outlines by", "", "SAM's decoder" if winner == "redrawn" else "the project's model"],
        ]
        labels = sorted({label for it in totals for label in it.ious}, key=str)
        by_label = [[label or "No label", *(f"{it.ious.get(label, 0):.3f}" for it in totals)] for label in labels]
        tables = [
            report.Table("Pre-labels", ["", "before", "after"], rows),
            report.Table("IoU of pixels, by label", ["Label", "before", "after"], by_label),
        ]
        groups = [[pictures[entry] for entry in ("truth", "before", winner)] for pictures in self._pictures]
        return report.Page([], tables, gallery=report.Gallery("Examples", "Each object has its own colour.", groups))

    def _totals(self, winner: str) -> dict[str, Tally]:
        return {when: sum(self._tallies[entry], Tally()) for when, entry in (("before", "before"), ("after", winner))}
