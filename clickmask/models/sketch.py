"""One prompt's logits on a CPU, where upscaling all of the image would be a third of a click."""

import weakref
from functools import cache

import cv2
import numpy as np
import torch
from torch import Tensor

from clickmask.geometry import Bits, Floats, Integers
from clickmask.models.decoder import CANDIDATES, MaskDecoder
from clickmask.models.embedding import Embedding, group_by_token, off_heap
from clickmask.models.family import CELLS_PER_TOKEN, LOGITS_SIDE, TOKENS_PER_SIDE

_MIN_DOUBT = 1.0  # In logits.
_LEAST_SURE_TOKENS = 128  # Always in doubt: a thin part may show only as a dip in its neighbours.
_TOKEN_STEP = 64  # oneDNN compiles and keeps a kernel for each new shape.
_TOKENS = (TOKENS_PER_SIDE, TOKENS_PER_SIDE)

_projections = weakref.WeakKeyDictionary[Embedding, tuple[weakref.ref[MaskDecoder], Tensor]]()


class Sketch:
    """Interpolates the candidates from one cell of each token, and upscales tokens only when they matter."""

    def __init__(
        self,
        decoder: MaskDecoder,
        embedding: Embedding,
        points_xy: Tensor,
        kinds: Tensor,
        previous_logits: Tensor | None,
        labels: Tensor,
    ) -> None:
        """Takes what the decoder does, as a batch of one."""
        projected = _projected(decoder, embedding) if previous_logits is None else None
        attended = decoder.attend(embedding, points_xy, kinds, previous_logits, labels, projected=projected)
        self._decoder, self._embedding, self._attended = decoder, embedding, attended
        self.scores = attended.scores[0]
        features = decoder.upscale_one_cell(attended.image, embedding)
        self.samples = (attended.weights[0] @ features[0].T).numpy().reshape(CANDIDATES, *_TOKENS)
        self._exact = np.empty((TOKENS_PER_SIDE**2, CELLS_PER_TOKEN**2, CANDIDATES), np.float32)
        self._is_exact = np.zeros(_TOKENS, np.bool_)
        xs, ys = (points_xy[0].numpy() * TOKENS_PER_SIDE).astype(int).clip(0, TOKENS_PER_SIDE - 1).T
        self._prompted = ys, xs

    def logits(self, candidate: int, *, is_rough: bool = False) -> Floats:
        """Exact near its outline and the prompts, unless `is_rough`."""
        samples = self.samples[candidate]
        logits = np.asarray(cv2.resize(samples, (LOGITS_SIDE, LOGITS_SIDE), interpolation=cv2.INTER_LINEAR), np.float32)
        if not is_rough:
            self._upscale(in_doubt := self._in_doubt(samples))
            tokens = np.flatnonzero(in_doubt)
            logits.put(_cells_of_tokens()[tokens], self._exact[tokens, :, candidate])
        return logits

    def _in_doubt(self, samples: Floats) -> Bits:
        doubt = np.partition(np.abs(samples), _LEAST_SURE_TOKENS, axis=None)[_LEAST_SURE_TOKENS].clip(_MIN_DOUBT)
        may_be_inside, may_be_outside = samples > -doubt, samples < doubt
        may_be_inside[self._prompted] = may_be_outside[self._prompted] = True  # An object can be smaller than a token.
        return _grown(may_be_inside) & _grown(may_be_outside)

    def _upscale(self, wanted: Bits) -> None:
        """For all candidates, which often share an outline."""
        if not len(tokens := np.flatnonzero(wanted & ~self._is_exact)):
            return
        tokens = np.resize(tokens, len(tokens) + -len(tokens) % _TOKEN_STEP)
        _, *details = self._embedding.tensors.values()
        parts = (
            part.view(TOKENS_PER_SIDE**2, -1).index_select(0, torch.from_numpy(tokens)).view(1, -1, part.shape[-1])
            for part in (self._attended.image, *details)
        )
        exact = self._decoder.upscale(*parts) @ self._attended.weights.mT
        self._exact[tokens] = exact.view(len(tokens), -1, CANDIDATES).numpy()
        self._is_exact |= wanted


def samples_of(logits: Floats) -> Floats:
    """A `Sketch`'s, from whole logits."""
    return logits[:, CELLS_PER_TOKEN // 2 :: CELLS_PER_TOKEN, CELLS_PER_TOKEN // 2 :: CELLS_PER_TOKEN]


def keep_projections(decoder: MaskDecoder, embedding: Embedding) -> None:
    """In place of any other decoder's, since the budget for an embedding allows for one."""
    if _keeper(embedding) is not decoder:
        _projections[embedding] = weakref.ref(decoder), off_heap(decoder.project(embedding), torch.float32)


def _projected(decoder: MaskDecoder, embedding: Embedding) -> Tensor | None:
    """A second decoder does without, which costs less than taking turns."""
    if not _keeper(embedding):
        keep_projections(decoder, embedding)
    return _projections[embedding][1] if _keeper(embedding) is decoder else None


def _keeper(embedding: Embedding) -> MaskDecoder | None:
    return _projections[embedding][0]() if embedding in _projections else None


@cache
def _cells_of_tokens() -> Integers:
    """Not a constant, since computing it on import would give the main thread a team."""
    return group_by_token(torch.arange(LOGITS_SIDE**2).view(1, LOGITS_SIDE, LOGITS_SIDE, 1))[0].numpy()


def _grown(bits: Bits) -> Bits:
    return cv2.dilate(bits.view(np.uint8), np.ones((3, 3), np.uint8)).view(np.bool_)
