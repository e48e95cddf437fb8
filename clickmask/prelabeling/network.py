"""The expansive path of a U-Net whose contracting path is the frozen encoder.

It has the three tasks of "Lazy labels" (arXiv 1906.12177): detection with the class, separation of touching
objects, and segmentation, which adds a residual block to detection.
"""

from itertools import pairwise
from typing import NamedTuple

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clickmask.models.embedding import Embedding, ungroup
from clickmask.models.family import TOKENS_PER_SIDE

_LEVELS = (256, 64, 32)  # The encoder's channels, coarse to fine. SAM has only the first.
_WIDTHS = (96, 48, 24)


class Maps(NamedTuple):
    """Logits, (batch, channels, rows, columns) in cells. Class 0 is the background."""

    detection: Tensor  # For each class.
    core: Tensor  # How deep inside its object a cell lies.
    separation: Tensor
    segmentation: Tensor  # For each class.


def feature_maps(embedding: Embedding) -> list[Tensor]:
    """(batch, channels, side, side), coarse to fine."""
    return [
        ungroup(tensor.float(), TOKENS_PER_SIDE, TOKENS_PER_SIDE << level).permute(0, 3, 1, 2)
        for level, tensor in enumerate(embedding.tensors.values())
    ]


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width))
        self.second = nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x + self.second(F.relu(self.first(x))))


class ExpansivePath(nn.Module):
    def __init__(self, labels: int) -> None:
        super().__init__()
        self.skips = nn.ModuleList(
            nn.Sequential(nn.Conv2d(channels, width, 1, bias=False), nn.BatchNorm2d(width))
            for channels, width in zip(_LEVELS, _WIDTHS, strict=True)
        )
        self.ups = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, stride=2) for wide, narrow in pairwise(_WIDTHS))
        self.blocks = nn.ModuleList(
            nn.Sequential(*(Residual(width) for _ in range(depth)))
            for width, depth in zip(_WIDTHS, (2, 2, 1), strict=True)
        )
        self.detection = nn.Conv2d(_WIDTHS[-1], 1 + labels + 1, 1)
        self.separation = nn.Conv2d(_WIDTHS[-1], 1, 3, padding=1)
        self.segmentation = nn.Sequential(Residual(_WIDTHS[-1]), nn.Conv2d(_WIDTHS[-1], 1 + labels, 1))
        self.to(memory_format=torch.channels_last)

    def forward(self, levels: list[Tensor]) -> Maps:
        """Takes `feature_maps`, or windows of them."""
        x = self.blocks[0](self.skips[0](levels[0]))
        for level, up in enumerate(self.ups, start=1):
            x = self.blocks[level](up(x) + self.skips[level](levels[level]) if level < len(levels) else up(x))
        detected = self.detection(x)
        return Maps(detected[:, :-1], detected[:, -1:], self.separation(x), detected[:, :-1] + self.segmentation(x))

    def to_bytes(self) -> bytes:
        return safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in self.state_dict().items()})

    @classmethod
    def from_bytes(cls, data: bytes, labels: int, device: torch.device) -> ExpansivePath:
        network = cls(labels)
        network.load_state_dict(safetensors.torch.load(data))
        return network.to(device).eval()
