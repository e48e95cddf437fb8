"""The training loop of the expansive path. Each loss counts only where its labels exist."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from clickmask.models.family import CELLS_PER_TOKEN, LOGITS_SIDE
from clickmask.prelabeling.network import ExpansivePath, Maps
from clickmask.prelabeling.sheets import Sheet

_LEARNING_RATE = 5e-3
_BATCH = 8
_SIDE = 64  # In cells.
_DROPOUT = 0.1
_NEAR_OBJECTS = 0.7
_SEPARATION_WEIGHT = 4


def learn(sheets: Sequence[Sheet], steps: int, rng: np.random.Generator, on_step: Callable[[], None]) -> ExpansivePath:
    network = ExpansivePath(len(sheets[0].classes) - 1).to(sheets[0].known.device)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, max(steps, 20) + 1, pct_start=0.1)
    marked = [(sheet.classes[0] < 0.5).nonzero().cpu().numpy() for sheet in sheets]
    areas = sum((sheet.classes * sheet.known).sum(dim=(1, 2)) for sheet in sheets) + torch.ones(()).to(sheets[0].known)
    class_weights = (areas.mean() / areas).pow(0.25).clamp(max=3)[:, None, None]
    for _ in range(steps):
        drawn = rng.integers(len(sheets), size=_BATCH).tolist()
        windows = [_draw_window(sheets[index], marked[index], rng) for index in drawn]
        *features, classes, core, separation, known, exactness = (
            torch.stack(parts).float().contiguous(memory_format=torch.channels_last)
            for parts in zip(*windows, strict=True)
        )
        # Cached embeddings cannot be recoloured, so noise stands in for augmentation.
        maps = network([F.dropout2d(level, _DROPOUT) for level in features])
        _loss(maps, class_weights, classes, core, separation, known, exactness).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        on_step()
    return network.eval()


def _draw_window(sheet: Sheet, marked: np.ndarray, rng: np.random.Generator) -> list[Tensor]:
    if len(marked) and rng.random() < _NEAR_OBJECTS:
        centre = rng.choice(marked) + rng.integers(-_SIDE // 2, _SIDE // 2, 2)
    else:
        centre = rng.integers(sheet.view.cells[::-1])
    top, left = (centre - _SIDE // 2).clip(0, LOGITS_SIDE - _SIDE) // CELLS_PER_TOKEN * CELLS_PER_TOKEN

    def cut(tensor: Tensor) -> Tensor:
        step = LOGITS_SIDE // tensor.shape[-1]
        return tensor[:, top // step : (top + _SIDE) // step, left // step : (left + _SIDE) // step]

    return list(map(cut, [*sheet.features, sheet.classes, sheet.core, sheet.separation, sheet.known, sheet.exactness]))


def _loss(
    maps: Maps,
    class_weights: Tensor,
    classes: Tensor,
    core: Tensor,
    separation: Tensor,
    known: Tensor,
    exactness: Tensor,
) -> Tensor:
    """Rare classes weigh more in detection alone: in segmentation that would swell their outlines."""

    def entropy(logits: Tensor, wanted: Tensor) -> Tensor:
        return -(wanted * logits.log_softmax(dim=1)).sum(dim=1, keepdim=True)

    between = F.binary_cross_entropy_with_logits(maps.separation, separation, reduction="none")
    losses = (
        entropy(maps.detection, classes * class_weights) / 2
        + 2 * F.binary_cross_entropy_with_logits(maps.core, core, reduction="none")
        + (1 + _SEPARATION_WEIGHT * separation) * between
        + exactness * entropy(maps.segmentation, classes)
    )
    return (losses * known).mean()
