"""A project's own pre-labeler."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from clickmask.geometry import Size, Window
from clickmask.models.decoder import MaskDecoder
from clickmask.prelabeling.instances import Field, find_objects
from clickmask.prelabeling.network import ExpansivePath, feature_maps
from clickmask.prelabeling.options import Habits
from clickmask.prelabeling.outlines import redraw
from clickmask.prelabeling.proposals import Proposal, Proposals
from clickmask.prelabeling.tiles import tiles_of
from clickmask.segmentation.scene import Scene
from clickmask.segmentation.view import View

_MAX_TILES_ACROSS = 8
_FIELD_PER_TILE = 1024
_MAX_FIELD_VALUES = 2**27


def tiles_for(size: Size, tile_side: int) -> list[Window]:
    return tiles_of(size, max(tile_side, max(size) // _MAX_TILES_ACROSS))


@dataclass(frozen=True)
class Learned:
    network: ExpansivePath
    labels: Sequence[str | None]
    habits: Habits
    decoder: MaskDecoder
    pause: Callable[[], None] = lambda: None

    def propose(self, scene: Scene) -> Proposals:
        field = self._field(scene, tiles_for(scene.size, self.habits.tile_side))
        objects = find_objects(field, self.labels, scene.size, self.habits.min_area)
        return Proposals(self.redrawn(scene, objects) if self.habits.redraws else objects, field.confidence)

    def redrawn(self, scene: Scene, objects: Sequence[Proposal]) -> list[Proposal]:
        return redraw(self.decoder, scene, tiles_for(scene.size, self.habits.tile_side), objects, self.pause)

    @torch.inference_mode()
    def _field(self, scene: Scene, tiles: Sequence[Window]) -> Field:
        """Where tiles overlap, each counts less towards its edge."""
        channels = len(self.labels) + 4
        room = math.sqrt(_MAX_FIELD_VALUES / channels / math.prod(scene.size))
        scale = min(1, _FIELD_PER_TILE / max(tiles[0].size), room)
        total = torch.zeros(channels, *(math.ceil(scale * side) for side in scene.size[::-1]))
        for tile in tiles:
            self.pause()
            maps = self.network(feature_maps(scene.embedding(tile)))
            cells = View(tile, self.decoder.family).cells
            logits = torch.cat([maps.segmentation, maps.core, maps.separation], dim=1)[
                ..., : cells.height, : cells.width
            ]
            at = Window(*(int(scale * it) for it in tile[:2]), *(math.ceil(scale * it) for it in tile[2:]))
            logits = F.interpolate(logits, at.size[::-1], mode="bilinear")[0].cpu()
            shares = torch.cat([logits[:-2].softmax(dim=0), logits[-2:].sigmoid(), torch.ones_like(logits[:1])])
            total[:, *at.slices] += shares * torch.outer(_ridge(at.height), _ridge(at.width))
        means = total[:-1].div_(total[-1]).numpy()
        return Field(means[:-2], means[-2], means[-1])


def _ridge(length: int) -> torch.Tensor:
    steps = np.arange(length, dtype=np.float32)
    return torch.from_numpy(1 + np.minimum(steps, steps[::-1]))
