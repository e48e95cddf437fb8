"""The mask for an ordered list of prompts."""

import copy
import uuid
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from clickmask.geometry import Floats, Mask, Window, union_of
from clickmask.memory import MemoryCache
from clickmask.models.decoder import MaskDecoder
from clickmask.models.family import LOGITS_SIDE
from clickmask.models.runtime import on_torch_thread
from clickmask.prompts import Box, Point, Prompt
from clickmask.segmentation import shaping, zoom
from clickmask.segmentation.choice import choose_first, choose_later
from clickmask.segmentation.components import subtract_without_remnants
from clickmask.segmentation.predictor import Candidates, Predictor
from clickmask.segmentation.scene import Scene
from clickmask.segmentation.view import View

_CONFINED_FROM = 3  # The second prompt often says which object was meant at all.
GENEROSITY = 0.25  # In logits. People draw outlines a little wider than SAM does.
_SURE = 10.0
_MEMO_BYTES = 2**27


@dataclass(frozen=True)
class Answer:
    mask: Mask
    score: float
    view: View
    logits: Floats  # Those of `mask`.
    fed_back: Floats  # The model's own, which it reads better than shaped ones.
    evidence: Floats | None = None  # What the corrections so far add to the model's logits.

    @property
    def nbytes(self) -> int:
        return self.mask.window.width * self.mask.window.height + 3 * self.logits.nbytes


class Segmenter:
    """Holds no current image. Each prompt builds on the answer before it, which is replayed if forgotten."""

    def __init__(self, decoder: MaskDecoder) -> None:
        self.predictor = self._box_predictor = Predictor(decoder)
        self._model_key: Hashable = uuid.uuid4()
        self._label: str | None = None
        self._neighbors: Sequence[Mask] = ()
        self._choose_crop: Callable[..., Window] = zoom.choose_crop
        self._answers = MemoryCache[Answer](_MEMO_BYTES, lambda answer: answer.nbytes)

    def tuned(self, weights: bytes, labels: Sequence[str], base_draws_boxes: bool = False) -> Segmenter:
        """A fine-tuned version of this one. They share the budget for remembered answers."""
        other = Segmenter(self.predictor.decoder.with_weights(weights, labels))
        other._answers = self._answers
        if base_draws_boxes:
            other._box_predictor = self.predictor
        return other

    def labeled(self, label: str | None) -> Segmenter:
        """For objects of one label."""
        other = copy.copy(self)
        other._label = label
        return other

    def within(self, crops: Collection[Window]) -> Segmenter:
        """One that zooms into no other crops, since each costs a run of the encoder."""
        other = copy.copy(self)
        other._choose_crop, other._model_key = partial(zoom.choose_among, crops), (self._model_key, *crops)
        return other

    def excluding(self, neighbors: Sequence[Mask]) -> Segmenter:
        """Return a segmenter whose masks keep off `neighbors`. No positive point may lie in one."""
        other = copy.copy(self)
        other._neighbors = [mask for mask in neighbors if not mask.is_empty]
        return other

    @property
    def cache_key(self) -> Hashable:
        """Equal keys give equal masks for equal prompts."""
        return self._model_key, self._label, frozenset(mask.fingerprint for mask in self._neighbors)

    def segment(self, scene: Scene, prompts: Sequence[Prompt]) -> Answer:
        """`prompts` are a box or a positive point, then points."""
        key = (self.cache_key, scene.key, *prompts)
        if answer := self._answers.get(key):
            return answer
        if len(prompts) > 1:
            return self._answers.put(key, self.correct(scene, prompts, self.segment(scene, prompts[:-1])))
        return self._answers.put(key, self._start(scene, prompts[0]))

    def expect_correction(self, scene: Scene, prompts: Sequence[Prompt], answer: Answer) -> None:
        """Has the crop embedded that the next click will probably need."""
        crop = self._choose_crop(_extent(prompts, answer.mask), scene.size, answer.view.crop)
        if crop != answer.view.crop:
            scene.expect(crop)

    def alternatives(self, scene: Scene, click: Point) -> list[Mask]:
        """The three readings of one click, largest first: whole, part and subpart."""
        masks = self.predict_alternatives(scene, click, self.segment(scene, [click]).view)
        return sorted(masks, key=lambda mask: -mask.area)

    def predict_alternatives(self, scene: Scene, click: Point, view: View) -> list[Mask]:
        """Return the three multimask outputs in `view` for a positive point at `click`."""
        prompts = [replace(click, positive=True)]
        candidates = self.predictor.predict(scene.embedding(view.crop), view, prompts, label=self._label)
        return [_answer(candidates.logits(index), 0, view, prompts).mask for index in (1, 2, 3)]

    def glance(self, scene: Scene, prompt: Prompt, crop: Window) -> Answer:
        """The answer to one prompt within a given crop."""
        view = View(crop, self.predictor.family)
        logits, score = self._predict(scene, view, [prompt], lambda it: choose_first(it, view, prompt))
        return self._subtract_neighbors(_answer(logits, score, view, [prompt]), [prompt])

    def assume(self, scene: Scene, mask: Mask) -> Answer:
        """An answer to go on from, for a mask that came from elsewhere."""
        view = View(self._choose_crop(mask.window, scene.size), self.predictor.family)
        logits = _SURE * (2 * view.coverage(mask) - 1)
        return Answer(mask, 1, view, logits, logits)

    def correct(self, scene: Scene, prompts: Sequence[Prompt], before: Answer) -> Answer:
        """Applies the last of `prompts` to the answer for the others."""
        extent = _extent(prompts, before.mask)
        answer = self._correct_in(self._choose_crop(extent, scene.size, before.view.crop), scene, prompts, before)
        while zoom.is_cut_off(answer.mask.window, answer.view.crop, scene.size):
            extent |= answer.mask.window
            if (crop := self._choose_crop(extent, scene.size)) == answer.view.crop:
                break
            answer = self._correct_in(crop, scene, prompts, before)
        return answer

    def _predict(
        self,
        scene: Scene,
        view: View,
        prompts: Sequence[Prompt],
        choose: Callable[[Candidates], int | None],
        previous: Floats | None = None,
    ) -> tuple[Floats, float]:
        """The chosen logits and their score, in one turn: in several, each would wait behind other labelers' clicks."""
        predictor = self._box_predictor if all(isinstance(it, Box) for it in prompts) else self.predictor
        embedding = scene.embedding(view.crop)

        def chosen() -> tuple[Floats, float]:
            candidates = predictor.predict(embedding, view, prompts, previous, self._label)
            if (best := choose(candidates)) is None:
                return np.full((LOGITS_SIDE, LOGITS_SIDE), -1, np.float32), 0
            return candidates.logits(best), float(candidates.scores[best].clip(0, 1))

        return on_torch_thread(chosen)

    def _start(self, scene: Scene, prompt: Prompt) -> Answer:
        if isinstance(prompt, Box):
            is_small = zoom.is_too_small(prompt.window, scene.size)
            return self.glance(
                scene, prompt, self._choose_crop(prompt.window, scene.size) if is_small else scene.size.window
            )
        answer = self.glance(scene, prompt, scene.size.window)
        if zoom.is_too_small(answer.mask.window, scene.size):
            closer = self.glance(scene, prompt, self._choose_crop(answer.mask.window, scene.size))
            if not zoom.is_cut_off(closer.mask.window, closer.view.crop, scene.size):
                return closer
        return answer

    def _correct_in(self, crop: Window, scene: Scene, prompts: Sequence[Prompt], before: Answer) -> Answer:
        view = View(crop, self.predictor.family)
        prompts = [prompt for prompt in prompts if not (prompt.window & crop).is_empty]
        clicks = [prompt for prompt in prompts if isinstance(prompt, Point)]
        was, fed_back = (view.resample(old, before.view, -_SURE) for old in (before.logits, before.fed_back))
        fed_back, score = self._predict(scene, view, prompts, lambda it: choose_later(it, view, clicks, was), fed_back)

        reach = shaping.reach_of(clicks[-1], was, view)
        evidence = shaping.evidence_of(clicks[-1], reach, view)
        if before.evidence is not None:
            evidence += view.resample(before.evidence, before.view, 0)
        logits = fed_back + evidence + GENEROSITY
        # A closer view is there to improve the whole outline.
        if len(prompts) >= _CONFINED_FROM and view == before.view:
            logits = shaping.confine(logits, was, clicks[-1], reach, view)
        logits = shaping.tidy(shaping.obey(logits, clicks, reach, view), clicks, view)
        mask = shaping.to_obedient_mask(logits, clicks, view)
        return self._subtract_neighbors(Answer(mask, score, view, logits, fed_back, evidence), prompts)

    def _subtract_neighbors(self, answer: Answer, prompts: Sequence[Prompt]) -> Answer:
        """Negative points in the neighbors would need a second pass of the decoder, and save no clicks over this."""
        if not (covered := [mask for mask in self._neighbors if answer.mask.overlap(mask)]):
            return answer
        anchors = [prompt for prompt in prompts if isinstance(prompt, Point) and prompt.positive]
        mask = subtract_without_remnants(answer.mask, union_of(covered), anchors, answer.view.sliver_radius)
        ceiling = _SURE * (1 - 2 * answer.view.coverage(answer.mask - mask))
        return replace(answer, mask=mask, logits=np.minimum(answer.logits, ceiling))


def _answer(raw: Floats, score: float, view: View, prompts: Sequence[Prompt]) -> Answer:
    clicks = [prompt for prompt in prompts if isinstance(prompt, Point)]
    logits = shaping.tidy(shaping.obey(raw + GENEROSITY, clicks, 0, view), clicks, view)
    return Answer(shaping.to_obedient_mask(logits, clicks, view), score, view, logits, raw)


def _extent(prompts: Sequence[Prompt], mask: Mask) -> Window:
    """Where the object is known to be, and the newest prompt."""
    extent = mask.window | prompts[-1].window
    for prompt in prompts:
        if prompt.positive:
            extent |= prompt.window
    return extent
