"""Decoding a small object at a fraction of the cost: a window of tokens, and a few others for the rest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from clickmask.geometry import Window
from clickmask.models.embedding import Embedding
from clickmask.models.family import CELLS_PER_TOKEN, TOKENS_PER_SIDE

_CONTEXT_STRIDE = 8


@dataclass(frozen=True)
class Focus:
    """A square of `side` tokens for each prompt of a batch."""

    tokens: Tensor  # (batch, n): those in the window, row by row, and then those that stand for the rest.
    log_weights: Tensor  # (batch, n, 1): how many tokens each one stands for.

    @classmethod
    def around(cls, centres_xy: Sequence[tuple[float, float]], side: int, device: torch.device) -> Focus:
        """`centres_xy` are in cells."""
        corners = (torch.tensor(centres_xy) / CELLS_PER_TOKEN - side / 2).round().long()
        corners = corners.clamp(0, TOKENS_PER_SIDE - side)
        near = corners[:, None] + _square(torch.arange(side))
        context = _square(torch.arange(_CONTEXT_STRIDE // 2, TOKENS_PER_SIDE, _CONTEXT_STRIDE))
        context = context.expand(len(corners), -1, -1)
        is_repeat = ((context >= corners[:, None]) & (context < corners[:, None] + side)).all(dim=-1)
        log_weights = torch.cat(
            [torch.zeros(near.shape[:2]), torch.where(is_repeat, -math.inf, 2 * math.log(_CONTEXT_STRIDE))], dim=1
        )
        columns, rows = torch.cat([near, context], dim=1).unbind(-1)
        return cls((rows * TOKENS_PER_SIDE + columns).to(device), log_weights[..., None].to(device))

    @property
    def side(self) -> int:
        return math.isqrt(self.tokens.shape[1] - (TOKENS_PER_SIDE // _CONTEXT_STRIDE) ** 2)

    @cached_property
    def windows(self) -> list[Window]:
        """In cells."""
        corners = (divmod(token, TOKENS_PER_SIDE) for token in self.tokens[:, 0].tolist())
        return [Window(*(CELLS_PER_TOKEN * at for at in (x, y, x + self.side, y + self.side))) for y, x in corners]

    def cut(self, embeddings: Sequence[Embedding]) -> Embedding:
        """One embedding for each window, to the batch that the decoder takes with this focus."""
        cuts = []
        for embedding, tokens in zip(embeddings, self.tokens, strict=True):
            whole, *details = embedding.tensors.values()
            near = tokens[: self.side**2]
            cuts.append(
                Embedding(
                    whole[0].index_select(0, tokens)[None],
                    *(
                        detail.view(TOKENS_PER_SIDE**2, -1).index_select(0, near).view(1, -1, detail.shape[-1])
                        for detail in details
                    ),
                )
            )
        return Embedding.stack(cuts)


def _square(steps: Tensor) -> Tensor:
    """(x, y) pairs, row by row."""
    return torch.cartesian_prod(steps, steps).flip(-1)
