"""A cache in process memory, with a byte budget."""

import threading
from collections.abc import Callable, Hashable

from cachetools import LRUCache


class MemoryCache[Value]:
    """Drops the least recently used values first. Threads may share it."""

    def __init__(self, budget_bytes: int, size_of: Callable[[Value], int]) -> None:
        self._values: LRUCache[Hashable, Value] = LRUCache(budget_bytes, size_of)
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            return self._values.get(key)

    def put(self, key: Hashable, value: Value) -> Value:
        with self._lock:
            if self._values.getsizeof(value) <= self._values.maxsize:
                self._values[key] = value
        return value
