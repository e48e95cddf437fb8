"""Converts between image pixels and the 256×256 logits of one crop."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from clickmask.geometry import Bits, Floats, Mask, Size, Window, ranges
from clickmask.models.family import INPUT_SIDE, LOGITS_SIDE, Family
from clickmask.prompts import Box, Point

_CENTRES = np.arange(LOGITS_SIDE, dtype=np.float32) + 0.5
_MIN_SAMPLES_PER_CELL = 4  # Along each side, when a mask is downsampled.


@dataclass(frozen=True)
class View:
    crop: Window
    family: Family

    @cached_property
    def scale(self) -> tuple[float, float]:
        """Logit cells per pixel, across and down."""
        filled = self.family.input_size(self.crop.size)
        cells = LOGITS_SIDE / INPUT_SIDE
        return cells * filled.width / self.crop.width, cells * filled.height / self.crop.height

    @cached_property
    def cells(self) -> Size:
        """How many cells show the image. The rest is SAM's padding."""
        filled = self.family.input_size(self.crop.size)
        return Size(*(-(-side * LOGITS_SIDE // INPUT_SIDE) for side in filled))

    @property
    def cell_pixels(self) -> float:
        """The shorter side of a cell."""
        return 1 / max(self.scale)

    @property
    def sliver_radius(self) -> int:
        """By how many pixels two outlines of one object differ."""
        return max(1, round(self.cell_pixels))

    def to_cells(self, x: float, y: float) -> tuple[float, float]:
        return (x - self.crop.left) * self.scale[0], (y - self.crop.top) * self.scale[1]

    def cell(self, point: Point) -> tuple[int, int]:
        """Row and column."""
        x, y = self.to_cells(point.x, point.y)
        return min(int(y), self.cells.height - 1), min(int(x), self.cells.width - 1)

    def inside(self, logits: Floats) -> Bits:
        return logits[self.cells.window.slices] > 0

    def sample(self, logits: Floats, point: Point) -> Floats:
        """The value of (..., 256, 256) logits at the point's pixel."""
        x, y = self.to_cells(int(point.x) + 0.5, int(point.y) + 0.5)
        (column, right), (row, down) = (divmod(min(max(at - 0.5, 0), LOGITS_SIDE - 1.001), 1) for at in (x, y))
        around = logits[..., int(row) : int(row) + 2, int(column) : int(column) + 2]
        return np.asarray(around @ [1 - right, right] @ [1 - down, down], np.float32)

    def squared_distances(self, point: Point) -> Floats:
        """From each cell to `point`, in pixels."""
        across, down = self._offsets(point)
        return np.add.outer(down**2, across**2)

    def bell(self, point: Point, sigma_pixels: float) -> Floats:
        """A Gaussian of height 1 around `point`."""
        # The floor keeps out denormal numbers, which are slow.
        across, down = (np.exp(-(((offsets / sigma_pixels) ** 2) / 2).clip(0, 30)) for offsets in self._offsets(point))
        return np.outer(down, across)

    def coverage(self, mask: Mask) -> Floats:
        """The share of each cell that `mask` fills."""
        how = cv2.INTER_AREA if self.cell_pixels >= 1 else cv2.INTER_LINEAR
        step = max(1, min(int(self.cell_pixels / _MIN_SAMPLES_PER_CELL), *self.crop.size))
        samples = mask.within(self.crop)[step // 2 :: step, step // 2 :: step]
        filled = cv2.resize(samples.view(np.uint8) * 255, self.cells, interpolation=how)
        shares = np.zeros((LOGITS_SIDE, LOGITS_SIDE), np.float32)
        shares[self.cells.window.slices] = filled / 255
        return shares

    def resample(self, logits: Floats, source: View, outside: float) -> Floats:
        """Carries `logits` of `source` over to this view. What `source` does not show becomes `outside`."""
        if source == self:
            return logits
        step_x, step_y = (theirs / ours for theirs, ours in zip(source.scale, self.scale, strict=True))
        x, y = source.to_cells(self.crop.left, self.crop.top)
        matrix = np.array([[step_x, 0, x + step_x / 2 - 0.5], [0, step_y, y + step_y / 2 - 0.5]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        carried = cv2.warpAffine(logits, matrix, logits.shape, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        shown = self.window_in_cells(source.crop & self.crop).slices
        resampled = np.full_like(logits, outside)
        resampled[shown] = carried[shown]
        return resampled

    def window_in_cells(self, window: Window) -> Window:
        """The cells that `window` touches."""
        return Box(*self.to_cells(*window[:2]), *self.to_cells(*window[2:])).window & self.cells.window

    def to_mask(self, logits: Floats) -> Mask:
        """Where the bilinear upsampling of `logits` is positive.

        Only the cells that the outline passes are interpolated, and only downwards. Along each row, the zero
        crossings give the runs of pixels directly, so a 12 MP mask costs little more than a small one.
        """
        width, height = self.cells
        padded = cv2.copyMakeBorder(logits[:height, :width], 0, 1, 1, 1, cv2.BORDER_REPLICATE)
        padded[:, 0] = padded[:, -1] = -1
        inside = padded > 0
        differs_across = inside[:, :-1] != inside[:, 1:]
        is_outline = differs_across[:-1] | differs_across[1:] | (inside[:-1, 1:] != inside[1:, 1:])
        cell_rows, cell_columns = np.divmod(np.flatnonzero(is_outline), width + 1)

        # Each row of pixels meets the outline cells of the row of cells above it.
        ys = ((np.arange(self.crop.height) + 0.5) * self.scale[1] - 0.5).clip(0, height - 1)
        above, row_starts = ys.astype(int), np.searchsorted(cell_rows, np.arange(height + 1))
        counts = np.diff(row_starts)[above]
        row = np.repeat(np.arange(self.crop.height), counts)
        column = cell_columns[ranges(row_starts[above], counts)]
        upper_left, down = above[row] * (width + 2) + column, (ys - above)[row]
        left, right = (
            padded.take(at) * (1 - down) + padded.take(at + width + 2) * down for at in (upper_left, upper_left + 1)
        )

        crossings = np.flatnonzero((left > 0) != (right > 0))
        row, column, left, right = row[crossings], column[crossings], left[crossings], right[crossings]
        xs = np.ceil((column - 0.5 + left / (left - right)) / self.scale[0] - 0.5).clip(0, self.crop.width).astype(int)
        xs[column == 0], xs[column == width] = 0, self.crop.width
        return Mask.from_runs(self.crop.top + row[::2], self.crop.left + xs.reshape(-1, 2))

    def _offsets(self, point: Point) -> tuple[Floats, Floats]:
        x, y = self.to_cells(point.x, point.y)
        across, down = (
            np.divide(_CENTRES - at, scale, dtype=np.float32) for at, scale in zip((x, y), self.scale, strict=True)
        )
        return across, down
