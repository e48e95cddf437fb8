"""Points, box corners and earlier logits, as the decoder takes them."""

import math
from enum import IntEnum

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clickmask.models.attention import WIDTH
from clickmask.models.embedding import group_by_token
from clickmask.models.family import CELLS_PER_TOKEN, TOKENS_PER_SIDE


class PointKind(IntEnum):
    NEGATIVE = 0
    POSITIVE = 1
    BOX_START = 2
    BOX_END = 3
    PADDING = 4


class MaskEmbedding(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 4, 2, stride=2)
        self.layer_norm1 = nn.LayerNorm(4, eps=1e-6)
        self.conv2 = nn.Conv2d(4, 16, 2, stride=2)
        self.layer_norm2 = nn.LayerNorm(16, eps=1e-6)
        self.conv3 = nn.Conv2d(16, WIDTH, 1)

    def forward(self, logits: Tensor) -> Tensor:
        """(batch, tokens, 16), grouped by token, to (batch, tokens, 256)."""
        cells = torch.unflatten(logits, -1, (4, 4))
        cells = F.gelu(self.layer_norm1(_merge_cells(cells, self.conv1))).flatten(2)
        return _merge_cells(F.gelu(self.layer_norm2(_merge_cells(cells, self.conv2))), self.conv3)


def _merge_cells(cells: Tensor, convolution: nn.Conv2d) -> Tensor:
    return F.linear(cells, convolution.weight.permute(0, 2, 3, 1).flatten(1), convolution.bias)


class PromptEncoder(nn.Module):
    frequencies: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.zeros(2, WIDTH // 2))
        self.point_embed = nn.Embedding(4, WIDTH)
        self.not_a_point_embed = nn.Embedding(1, WIDTH)
        self.no_mask_embed = nn.Embedding(1, WIDTH)
        self.mask_embed = MaskEmbedding()

    def embed_points(self, points_xy: Tensor, kinds: Tensor) -> Tensor:
        """(batch, n, 2) in 0..1 and (batch, n) of `PointKind` to (batch, n, 256)."""
        table = torch.cat([self.point_embed.weight, self.not_a_point_embed.weight])
        return self._positions(points_xy) * (kinds != PointKind.PADDING.value)[..., None] + F.embedding(kinds, table)

    def embed_logits(self, logits: Tensor | None, tokens: int) -> Tensor:
        """`logits` are (batch, side, side). Tokens beyond them, as a `Focus` has, are like most of the window."""
        if logits is None:
            return self.no_mask_embed.weight
        cells = group_by_token(logits[..., None], logits.shape[-1] // CELLS_PER_TOKEN)
        if beyond := tokens - cells.shape[1]:
            usual = logits.flatten(1).median(dim=1).values
            cells = torch.cat([cells, usual[:, None, None].expand(-1, beyond, cells.shape[2])], dim=1)
        return self.mask_embed.forward(cells)

    def grid(self) -> Tensor:
        """The positions of the image tokens, (4096, 256)."""
        centres = (torch.arange(TOKENS_PER_SIDE, device=self.frequencies.device) + 0.5) / TOKENS_PER_SIDE
        return self._positions(torch.cartesian_prod(centres, centres).flip(-1))

    def _positions(self, points_xy: Tensor) -> Tensor:
        # A sum, since training on a GPU rounds matrix products, which would move a click.
        angles = 2 * math.pi * ((2 * points_xy - 1)[..., None] * self.frequencies).sum(dim=-2)
        return torch.cat([angles.sin(), angles.cos()], dim=-1)
