"""The decoder's 2×2 transposed convolutions, as matrix products."""

import torch
from torch import Tensor, nn


class CellSplitter(nn.ConvTranspose2d):
    """Makes four cells of each, and adds SAM 2.1's `detail` to them."""

    bias: Tensor

    def __init__(self, width_in: int, width_out: int) -> None:
        super().__init__(width_in, width_out, 2, stride=2)

    def lay_out(self) -> None:
        """Stores the weights in the order in which they are read."""
        self.weight.data = self.weight.data.contiguous(memory_format=torch.channels_last)

    def split(self, cells: Tensor, detail: Tensor | None) -> Tensor:
        """(batch, n, in) to (batch, 4 n, out)."""
        weights, biases = self.weight.permute(0, 2, 3, 1).flatten(1), torch.cat([self.bias] * 4)
        return _multiply_onto(biases, detail, cells, weights).view(len(cells), -1, self.out_channels)

    def one_cell(self, cells: Tensor, detail: Tensor | None, index: int) -> Tensor:
        """Just one of each four that `split` gives."""
        own_detail = None if detail is None else detail.chunk(4, dim=-1)[index]
        return _multiply_onto(self.bias, own_detail, cells, self.weight.flatten(2)[..., index])


def _multiply_onto(biases: Tensor, detail: Tensor | None, cells: Tensor, weights: Tensor) -> Tensor:
    rows, shape = cells.flatten(0, 1), (*cells.shape[:2], len(biases))
    sums = biases.repeat(len(rows), 1) if detail is None else detail.expand(shape).flatten(0, 1) + biases
    return sums.addmm_(rows, weights).view(shape)
