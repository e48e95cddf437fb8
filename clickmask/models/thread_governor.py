"""Reduces torch's threads while other processes use their cores.

OpenMP threads spin at every operation until the slowest arrives. If one of them shares its core with another process,
each operation takes a scheduler time slice, and a click takes many times as long as on a single thread.
"""

import time
from collections.abc import Callable

import torch

_SLOW_CALL_SECONDS = 0.05
_MIN_UTILIZATION = 0.75  # Spinning counts as CPU time, so threads that have their cores are near 1.
_RESTORE_SECONDS = 10


class ThreadGovernor:
    """For the one thread that runs torch."""

    def __init__(self) -> None:
        self._full_thread_count: int | None = None  # None unless the threads are reduced.
        self._restore_at = 0.0

    def call[Result](self, function: Callable[[], Result]) -> Result:
        if self._full_thread_count and time.monotonic() > self._restore_at:
            torch.set_num_threads(self._full_thread_count)
            self._full_thread_count = None
        start, cpu_start = time.monotonic(), time.process_time()
        result = function()
        seconds, cpu_seconds = time.monotonic() - start, time.process_time() - cpu_start
        thread_count = torch.get_num_threads()
        if (
            thread_count > 1
            and seconds > _SLOW_CALL_SECONDS
            and cpu_seconds < _MIN_UTILIZATION * thread_count * seconds
        ):
            self._full_thread_count = self._full_thread_count or thread_count
            self._restore_at = time.monotonic() + _RESTORE_SECONDS
            torch.set_num_threads(thread_count // 2)
        return result
