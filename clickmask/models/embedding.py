"""What the encoder hands to the decoder."""

import mmap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import safetensors.torch
import torch
from torch import Tensor

from clickmask.errors import SettingsError
from clickmask.models.device import Hardware
from clickmask.models.family import TOKENS_PER_SIDE

# Part of every cache key. Raise it when decoding, resizing or the layout below changes.
FORMAT = 2


@dataclass(frozen=True, eq=False)
class Embedding:
    """Features of a batch of images, grouped by the 64×64 image tokens in row-major order.

    Each level of detail lists a token's 2×2 sub-cells together, which makes the decoder's transposed
    convolutions plain matrix products.
    """

    tokens: Tensor  # (batch, 4096, 256)
    detail_128: Tensor | None = None  # (batch, 4096, 4 × 64), SAM 2.1 only
    detail_256: Tensor | None = None  # (batch, 4096 × 4, 4 × 32), SAM 2.1 only

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in vars(self).items() if tensor is not None}

    @property
    def nbytes(self) -> int:
        """With the projections that a `Sketch` keeps for as long as this lives."""
        kept = 3 * self.tokens.nbytes // 2 if self.tokens.is_cpu else 0
        return kept + sum(tensor.nbytes for tensor in self.tensors.values())

    def to(self, device: torch.device, dtype: torch.dtype) -> Embedding:
        return Embedding(**{name: tensor.to(device).to(dtype) for name, tensor in self.tensors.items()})

    @classmethod
    def stack(cls, embeddings: Sequence[Embedding]) -> Embedding:
        return cls(*map(torch.cat, zip(*(embedding.tensors.values() for embedding in embeddings), strict=True)))

    def packed(self) -> list[Tensor]:
        """For each tensor, its values in 8 bits and each channel's lowest value and step."""
        parts = []
        for tensor in self.tensors.values():
            low, high = tensor.amin(dim=1, keepdim=True).float(), tensor.amax(dim=1, keepdim=True).float()
            step = ((high - low) / 255).clamp(min=1e-8)
            parts += [
                torch.addcmul(0.5 - low / step, tensor, 1 / step).clamp_(0, 255).to(torch.uint8),
                torch.stack([low, step]),
            ]
        return parts

    @classmethod
    def from_bytes(cls, data: bytes, hardware: Hardware) -> Embedding:
        parts = [part.to(hardware.device) for _, part in sorted(safetensors.torch.load(data).items())]
        pairs = zip(parts[::2], parts[1::2], strict=True)
        tokens, *details = (levels.float().mul_(step).add_(low) for levels, (low, step) in pairs)
        if not tokens.is_cpu:
            return cls(tokens, *details)
        # A click reads only a little of the detail, and 16 bits hold all that 8 did.
        return cls(off_heap(tokens, torch.float32), *(off_heap(it, torch.float16) for it in details))


def off_heap(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """A copy that goes back to the system when it is evicted, and leaves no hole."""
    pages = mmap.mmap(-1, dtype.itemsize * tensor.numel(), mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # Only Linux has huge pages, and not always.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(pages, dtype=dtype).view(tensor.shape).copy_(tensor)


def packed_to_bytes(parts: Sequence[Tensor]) -> bytes:
    """Takes `Embedding.packed` on the CPU. A non-finite value propagates to its channel's minimum or step."""
    if not all(scale.isfinite().all() for scale in parts[1::2]):
        raise SettingsError(
            "The encoder's output has NaN or infinite values. On CUDA, where it runs in float16, the weights may "
            "overflow: set another CLICKMASK_MODEL, or CLICKMASK_DEVICE=cpu."
        )
    return safetensors.torch.save({str(index): part.contiguous() for index, part in enumerate(parts)})


def group_by_token(features: Tensor, tokens_per_side: int = TOKENS_PER_SIDE) -> Tensor:
    """(batch, side, side, channels) to (batch, tokens, ...), sub-cells nested coarse to fine."""
    while features.shape[1] > tokens_per_side:
        batch, side = features.shape[:2]
        cells = features.reshape(batch, side // 2, 2, side // 2, 2, -1)
        features = cells.transpose(2, 3).flatten(3)
    return features.flatten(1, 2)


def ungroup(features: Tensor, tokens_per_side: int, side: int) -> Tensor:
    """The reverse of `group_by_token`."""
    features = features.reshape(len(features), tokens_per_side, tokens_per_side, -1)
    while (half := features.shape[1]) < side:
        cells = torch.unflatten(features, -1, (2, 2, -1))
        features = cells.transpose(2, 3).reshape(len(features), 2 * half, 2 * half, -1)
    return features
