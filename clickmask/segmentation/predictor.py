"""One run of the decoder, from prompts in pixels to candidate logits."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from clickmask.geometry import Floats
from clickmask.models.decoder import MaskDecoder
from clickmask.models.embedding import Embedding
from clickmask.models.family import LOGITS_SIDE, Family
from clickmask.models.graphs import Replayed
from clickmask.models.prompt_encoder import PointKind
from clickmask.models.runtime import on_torch_thread
from clickmask.models.sketch import Sketch, keep_projections, samples_of
from clickmask.prompts import Box, Prompt
from clickmask.segmentation.view import View


class Candidates(NamedTuple):
    scores: Floats  # Predicted IoU, (4,)
    samples: Floats  # One logit of each token, (4, 64, 64)
    logits: Callable[[int], Floats]  # A candidate's, (256, 256). On a CPU, asking is what costs.


class Predictor:
    def __init__(self, decoder: MaskDecoder, *, exact: bool = False) -> None:
        # A GPU gains nothing by sparing, and a graph needs fixed shapes.
        self._sketches = not exact and decoder.grid.device.type == "cpu"
        self.family = decoder.family
        self.decoder = decoder
        self._run = Replayed(self._forward, decoder.grid.device)

    def prepare(self, embedding: Embedding) -> None:
        """Does ahead what the first prompt would have to."""
        if self._sketches:
            _infer(keep_projections, self.decoder, embedding)

    def predict(
        self,
        embedding: Embedding,
        view: View,
        prompts: Sequence[Prompt],
        previous: Floats | None = None,
        label: str | None = None,
    ) -> Candidates:
        points_xy, kinds = to_tokens(prompts, view)
        fed_back = None if previous is None else torch.from_numpy(previous)[None]
        labels = torch.tensor([self.decoder.label_index(label)])
        inputs = torch.from_numpy(points_xy)[None], torch.tensor([kinds]), fed_back, labels

        def whole() -> Candidates:
            logits, scores = (it[0].cpu().numpy() for it in self._run(*inputs, *embedding.tensors.values()))
            return Candidates(scores, samples_of(logits), cache(lambda index: logits[index].copy()))

        def sketched() -> Candidates:
            sketch = Sketch(self.decoder, embedding, *inputs)
            return Candidates(sketch.scores.numpy(), sketch.samples, cache(partial(_infer, sketch.logits)))

        return _infer(sketched if self._sketches else whole)

    def _forward(
        self, points_xy: Tensor, kinds: Tensor, previous: Tensor | None, labels: Tensor, *features: Tensor
    ) -> list[Tensor]:
        return list(self.decoder(Embedding(*features), points_xy, kinds, previous, labels))


def _infer[Result](work: Callable[..., Result], *arguments: object) -> Result:
    return on_torch_thread(partial(_without_gradients, work, *arguments))


@torch.inference_mode()
def _without_gradients[Result](work: Callable[..., Result], *arguments: object) -> Result:
    return work(*arguments)


def to_tokens(prompts: Sequence[Prompt], view: View) -> tuple[Floats, list[PointKind]]:
    """Positions in 0..1 and their kinds, padded the way the family was trained."""
    tokens = []
    for prompt in prompts:
        if isinstance(prompt, Box):
            tokens.append((view.to_cells(prompt.left, prompt.top), PointKind.BOX_START))
            tokens.append((view.to_cells(prompt.right, prompt.bottom), PointKind.BOX_END))
        else:
            tokens.append((view.to_cells(prompt.x, prompt.y), PointKind(prompt.positive)))
    if view.family is Family.SAM2 or not any(isinstance(prompt, Box) for prompt in prompts):
        tokens.append(((0, 0), PointKind.PADDING))
    return np.divide([xy for xy, _ in tokens], LOGITS_SIDE, dtype=np.float32), [kind for _, kind in tokens]
