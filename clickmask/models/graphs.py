"""CUDA graphs. Our networks are hundreds of tiny kernels, and a graph launches them all as one."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

type Tensors = Sequence[Tensor]


class Replayed:
    """Calls a function of tensors, on CUDA through one graph for each combination of shapes.

    A graph fixes weights and buffers: use it from one thread, and copy what it returns before the next call.
    """

    def __init__(self, function: Callable[..., Tensors], device: torch.device, *, enabled: bool = True) -> None:
        self._function = function
        self._device = device
        self._graphs: dict[object, tuple[torch.cuda.CUDAGraph, Tensors]] = {}
        self._buffers: dict[object, Tensor] = {}
        self._pool = torch.cuda.graph_pool_handle() if enabled and device.type == "cuda" else None

    def __call__(self, *inputs: Tensor | None) -> Tensors:
        if self._pool is None:
            return self._function(*(None if tensor is None else tensor.to(self._device) for tensor in inputs))
        with torch.cuda.device(self._device):
            buffers = [None if tensor is None else self._fill(index, tensor) for index, tensor in enumerate(inputs)]
            if (key := tuple(map(id, buffers))) not in self._graphs:
                # The first run picks kernels and allocates workspaces, which a graph cannot do.
                self._function(*buffers)
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
                    self._graphs[key] = graph, self._function(*buffers)
            graph, outputs = self._graphs[key]
            graph.replay()
            return outputs

    def _fill(self, index: int, tensor: Tensor) -> Tensor:
        if (key := (index, tensor.shape, tensor.dtype)) not in self._buffers:
            self._buffers[key] = torch.empty_like(tensor, device=self._device)
        return self._buffers[key].copy_(tensor, non_blocking=True)
