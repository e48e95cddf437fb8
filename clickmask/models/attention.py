"""The decoder's two-way transformer, folded.

There are 4,096 image tokens and about ten prompt tokens, so each cross-attention multiplies its projections
into the prompt side and never projects the image side. Only the first block's image is the same for each first
click, so its projections can be kept instead. Either way, the result equals the reference's.
"""

import math
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clickmask.models.runtime import small_product

WIDTH = 256
HEADS = 8
_BANDS = 8


class PromptLinear(nn.Linear):
    """A click calls dozens, so they do without a module's hooks."""

    def __call__(self, prompts: Tensor) -> Tensor:
        return small_product(F.linear, prompts, self.weight, self.bias)


class Mlp(nn.Module):
    def __init__(self, hidden: int, out: int, extra_layers: int = 0, linear: type[nn.Linear] = nn.Linear) -> None:
        super().__init__()
        self.proj_in = linear(WIDTH, hidden)
        self.layers = nn.ModuleList(linear(hidden, hidden) for _ in range(extra_layers))
        self.proj_out = linear(hidden, out)

    def forward(self, x: Tensor) -> Tensor:
        for layer in (self.proj_in, *self.layers):
            x = F.relu(layer(x))
        out: Tensor = self.proj_out(x)
        return out


class Attention(nn.Module):
    """Prompts are (batch, n, 256) and images (batch, 4096, 256); `placed` means with positions added."""

    def __init__(self, inner: int) -> None:
        super().__init__()
        self.q_proj = PromptLinear(WIDTH, inner)
        self.k_proj = PromptLinear(WIDTH, inner)
        self.v_proj = PromptLinear(WIDTH, inner)
        self.o_proj = PromptLinear(inner, WIDTH)
        self.scale = (inner // HEADS) ** -0.5

    def among_prompts(self, prompts: Tensor, placed_prompts: Tensor) -> Tensor:
        queries, keys = _split_heads(self.q_proj(placed_prompts)), _split_heads(self.k_proj(placed_prompts))
        mixed = F.scaled_dot_product_attention(queries, keys, _split_heads(self.v_proj(prompts)))
        return self.o_proj(_join_heads(mixed))

    def from_image(
        self, placed_prompts: Tensor, image: Tensor, placed_image: Tensor, log_weights: Tensor | None
    ) -> Tensor:
        """What each prompt token reads from the image, whose tokens may each stand for several."""
        # The key bias shifts a query's scores all alike, which softmax ignores.
        folded = _fold(self._scaled(self.q_proj, placed_prompts), _per_head(self.k_proj.weight)).flatten(1, 2)
        scores = placed_image @ folded.mT
        pooled = _pool(image, scores if log_weights is None else scores + log_weights).unflatten(1, (HEADS, -1))
        return self.o_proj(_join_heads(_fold(pooled, _per_head(self.v_proj.weight).mT)) + self.v_proj.bias)

    def from_projected(self, placed_prompts: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        weights = (self._scaled(self.q_proj, placed_prompts) @ _per_head(keys)).softmax(dim=-1)
        return self.o_proj(_join_heads(weights @ _per_head(values).mT))

    def onto_image(self, prompts: Tensor, placed_prompts: Tensor, image: Tensor, placed_image: Tensor) -> Tensor:
        """The image plus what each of its tokens reads from the prompts."""
        keys = self._scaled(self.k_proj, placed_prompts)
        folded = _fold(keys, _per_head(self.q_proj.weight)).flatten(1, 2)
        offsets = (keys @ self.q_proj.bias.view(HEADS, -1, 1)).flatten(1, 2)
        return self._write(prompts, torch.baddbmm(offsets, folded, placed_image.mT).unflatten(1, (HEADS, -1)), image)

    def onto_projected(self, prompts: Tensor, placed_prompts: Tensor, image: Tensor, queries: Tensor) -> Tensor:
        return self._write(prompts, self._scaled(self.k_proj, placed_prompts) @ _per_head(queries), image)

    def _scaled(self, projection: PromptLinear, placed_prompts: Tensor) -> Tensor:
        return _split_heads(projection(placed_prompts) * self.scale)

    def _write(self, prompts: Tensor, scores: Tensor, image: Tensor) -> Tensor:
        """`scores` are (batch, heads, prompts, tokens). Outside training, `image` may be overwritten."""
        # Each head's weights sum to one, so each can carry its share of the bias.
        offered = _fold(_split_heads(self.v_proj(prompts)), _per_head(self.o_proj.weight.T))
        offered = offered.add(self.o_proj.bias, alpha=1 / HEADS)
        add_product = image.baddbmm if torch.is_grad_enabled() else image.contiguous().baddbmm_
        return add_product(scores.softmax(dim=2).flatten(1, 2).mT, offered.flatten(1, 2))


def _pool(image: Tensor, scores: Tensor) -> Tensor:
    """For each column of `scores`, the mean of the image's tokens under its softmax.

    A CPU would share this out by channels, and the steps before it by tokens. In bands, each core keeps its own.
    """
    image, scores = (it.unflatten(1, (math.gcd(it.shape[1], _BANDS), -1)) for it in (image, scores))
    weights = (scores - scores.detach().amax(dim=2, keepdim=True).amax(dim=1, keepdim=True)).exp_()
    return (weights.mT @ image).sum(dim=1) / weights.sum(dim=2).sum(dim=1)[..., None]


def _fold(prompts: Tensor, weights: Tensor) -> Tensor:
    """Both by head."""
    return small_product(torch.matmul, prompts, weights)


def _split_heads(x: Tensor) -> Tensor:
    return torch.unflatten(x, -1, (HEADS, -1)).transpose(1, 2)


def _join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def _per_head(weight: Tensor) -> Tensor:
    return torch.unflatten(weight, 0, (HEADS, -1))


class TwoWayBlock(nn.Module):
    def __init__(self, *, is_first: bool) -> None:
        super().__init__()
        self.is_first = is_first
        self.self_attn = Attention(WIDTH)
        self.cross_attn_token_to_image = Attention(WIDTH // 2)
        self.mlp = Mlp(2048, WIDTH)
        self.cross_attn_image_to_token = Attention(WIDTH // 2)
        self.layer_norm1 = nn.LayerNorm(WIDTH)
        self.layer_norm2 = nn.LayerNorm(WIDTH)
        self.layer_norm3 = nn.LayerNorm(WIDTH)
        self.layer_norm4 = nn.LayerNorm(WIDTH)

    def project(self, image: Tensor, placed_image: Tensor) -> Tensor:
        """(tokens, 256) to keys, queries and values, (3, 128, tokens)."""
        reading, writing = self.cross_attn_token_to_image, self.cross_attn_image_to_token
        sources = ((reading.k_proj, placed_image), (writing.q_proj, placed_image), (reading.v_proj, image))
        return torch.stack([torch.addmm(linear.bias[:, None], linear.weight, source.T) for linear, source in sources])

    def forward(
        self,
        prompts: Tensor,
        places: Tensor,
        image: Tensor,
        grid: Tensor,
        log_weights: Tensor | None,
        projected: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        if self.is_first:
            prompts = self.self_attn.among_prompts(prompts, prompts)
        else:
            prompts = prompts + self.self_attn.among_prompts(prompts, prompts + places)
        prompts = self.layer_norm1(prompts)

        reading, writing = self.cross_attn_token_to_image, self.cross_attn_image_to_token
        if projected is not None:
            keys, queries, values = projected.unbind()
            prompts = self._digest(prompts + reading.from_projected(prompts + places, keys, values))
            image = writing.onto_projected(prompts, prompts + places, image, queries)
        else:
            placed_image = image + grid
            prompts = self._digest(prompts + reading.from_image(prompts + places, image, placed_image, log_weights))
            image = writing.onto_image(prompts, prompts + places, image, placed_image)
        return prompts, self.layer_norm4(image)

    def _digest(self, prompts: Tensor) -> Tensor:
        prompts = self.layer_norm2(prompts)
        digested: Tensor = self.layer_norm3(prompts + self.mlp(prompts))
        return digested


class TwoWayTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList([TwoWayBlock(is_first=True), TwoWayBlock(is_first=False)])
        self.final_attn_token_to_image = Attention(WIDTH // 2)
        self.layer_norm_final_attn = nn.LayerNorm(WIDTH)

    @property
    def first(self) -> TwoWayBlock:
        return cast(TwoWayBlock, self.layers[0])

    def forward(
        self,
        places: Tensor,
        image: Tensor,
        grid: Tensor,
        log_weights: Tensor | None,
        outputs: slice,
        projected: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """Returns the prompt tokens at `outputs`, which are the only ones read later, and the image."""
        prompts, image = self.first(places, places, image, grid, log_weights, projected)
        prompts, image = self.layers[1](prompts, places, image, grid, log_weights)
        prompts = prompts[:, outputs]
        read = self.final_attn_token_to_image.from_image(prompts + places[:, outputs], image, image + grid, log_weights)
        return self.layer_norm_final_attn(prompts + read), image
