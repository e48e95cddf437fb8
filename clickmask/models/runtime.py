"""How a process runs torch: with which allocator and matrix library, and on which thread."""

import ctypes
import platform
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from clickmask.models.thread_governor import ThreadGovernor

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MMAP_BYTES = 2**27

_governor = ThreadGovernor()
_local = threading.local()
_torch_thread = ThreadPoolExecutor(1, "torch", setattr, (_local, "is_torch_thread", True))


def tune_process() -> None:
    _reuse_freed_memory()
    # MKL leaves AMD's AVX-512 unused. This hands products to oneDNN, which rounds them only where it has AMX.
    if torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported():
        torch.backends.mkldnn.matmul.fp32_precision = "bf16"  # type: ignore[attr-defined]


def small_product(multiply: Callable[..., Tensor], prompts: Tensor, *others: Tensor) -> Tensor:
    """A lone prompt has so few tokens that oneDNN would take longer to set out than MKL does to finish."""
    torch.backends.mkldnn.enabled = len(prompts) > 1  # type: ignore[assignment]
    try:
        return multiply(prompts, *others)
    finally:
        torch.backends.mkldnn.enabled = True  # type: ignore[assignment]


def grow_heap() -> None:
    """Takes from the kernel now what the first clicks would take page by page. numpy asks for huge pages."""
    [np.ones(_MMAP_BYTES // 2, np.uint8) for _ in range(3)]


def on_torch_thread[Result](work: Callable[[], Result]) -> Result:
    """The main thread in a command or a worker, and a thread of its own for a server's requests.

    torch keeps a team of threads for each thread that calls it. With two teams, both go to sleep between
    operations, and a click takes up to twice as long. So a server's main thread must not compute, even on import.
    """
    if threading.current_thread() is threading.main_thread() or hasattr(_local, "is_torch_thread"):
        return work()
    return _torch_thread.submit(_governor.call, work).result()


def _reuse_freed_memory() -> None:
    """Stops glibc from handing each freed tensor back to the kernel, which would zero it again next time."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)  # The arenas of other threads ignore the thresholds.
        mallopt(_M_MMAP_THRESHOLD, _MMAP_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2**29)
