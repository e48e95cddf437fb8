"""SAM 2.1's backbone. Features are (batch, height, width, channels) throughout.

It equals the one in transformers, which takes seconds to import and projects its windows' padding too.
"""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_BAND_TOKENS = 2048


class WindowAttention(nn.Module):
    def __init__(self, width_in: int, width: int, heads: int, window: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(width_in, 3 * width)
        self.proj = nn.Linear(width, width)
        self.heads = heads
        self.window = window  # 0 for the whole image.
        self.stride = 1 if width == width_in else 2

    def forward(self, x: Tensor) -> Tensor:
        batch, height, width = x.shape[:3]
        window = self.window or width
        down, across = -(-height // window), -(-width // window)

        # Padding is zeros, which project to the bias.
        qkv = self.qkv(x)
        if height % window or width % window:
            padded = self.qkv.bias.repeat(batch, down * window, across * window, 1)
            padded[:, :height, :width] = qkv
            qkv = padded
        windows = qkv.view(batch, down, window, across, window, -1).transpose(2, 3).flatten(0, 2)
        queries, keys, values = windows.chunk(3, dim=-1)
        parts = (_pool(queries) if self.stride == 2 else queries, keys, values)
        attend = _attend_in_windows if x.is_cpu and self.window else F.scaled_dot_product_attention
        mixed = attend(*(part.flatten(1, 2).unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts))

        window, height, width = (side // self.stride for side in (window, height, width))
        joined = mixed.transpose(1, 2).reshape(batch, down, across, window, window, -1).transpose(2, 3)
        joined = joined.reshape(batch, down * window, across * window, -1)[:, :height, :width]
        return F.linear(joined.contiguous(), self.proj.weight, self.proj.bias)


class HieraBlock(nn.Module):
    """The first block of a stage doubles the width and halves the side."""

    def __init__(self, width_in: int, width: int, heads: int, window: int) -> None:
        super().__init__()
        self.layer_norm1 = nn.LayerNorm(width_in, eps=1e-6)
        self.attn = WindowAttention(width_in, width, heads, window)
        self.proj = None if width == width_in else nn.Linear(width_in, width)
        self.layer_norm2 = nn.LayerNorm(width, eps=1e-6)
        self.proj_in = nn.Linear(width, 4 * width)
        self.proj_out = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        """A CPU takes a few rows of windows at a time, and so needs no fresh memory from the kernel."""
        if not x.is_cpu or not (window := self.attn.window):
            return self._band(x)
        rows = window * max(1, _BAND_TOKENS // (window * x.shape[2]))
        return torch.cat([self._band(band) for band in x.split(rows, dim=1)], dim=1)

    def _band(self, x: Tensor) -> Tensor:
        normed = self.layer_norm1(x)
        mixed: Tensor = self.attn(normed).add_(_pool(self.proj(normed)) if self.proj else x)
        return mixed.add_(self.proj_out(F.gelu(self.proj_in(self.layer_norm2(mixed)))))


class Hiera(nn.Module):
    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.widths, windows = config["embed_dim_per_stage"], config["window_size_per_stage"]
        self.projection = nn.Conv2d(3, self.widths[0], 7, stride=4, padding=3)
        background = config["window_positional_embedding_background_size"]
        self.pos_embed = nn.Parameter(torch.zeros(1, self.widths[0], *background))
        self.pos_embed_window = nn.Parameter(torch.zeros(1, self.widths[0], windows[0], windows[0]))
        self.blocks = nn.ModuleList()
        for stage, depth in enumerate(config["blocks_per_stage"]):
            for index in range(depth):
                source = max(stage - 1, 0) if index == 0 else stage
                window = 0 if len(self.blocks) in config["global_attention_blocks"] else windows[source]
                heads = config["num_attention_heads_per_stage"][stage]
                self.blocks.append(HieraBlock(self.widths[source], self.widths[stage], heads, window))
        self._positions: Tensor | None = None

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """The output of each stage, finest first."""
        x = self.projection(pixels).permute(0, 2, 3, 1)
        if self._positions is None:
            tiles = x.shape[1] // self.pos_embed_window.shape[-1]
            positions = F.interpolate(self.pos_embed, x.shape[1:3], mode="bicubic")
            self._positions = (positions + self.pos_embed_window.tile(tiles, tiles)).permute(0, 2, 3, 1).contiguous()
        x, stages = (x + self._positions).contiguous(), {}
        for block in self.blocks:
            x = block(x)
            stages[x.shape[-1]] = x
        return list(stages.values())


def _attend_in_windows(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """torch's own makes one call of the matrix library for each window, which oneDNN is slow to take."""
    scores: Tensor = (queries * queries.shape[-1] ** -0.5) @ keys.mT
    return scores.softmax(dim=-1) @ values


def _pool(x: Tensor) -> Tensor:
    rows = torch.maximum(x[:, 0::2], x[:, 1::2])
    return torch.maximum(rows[:, :, 0::2], rows[:, :, 1::2])
