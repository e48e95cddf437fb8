"""Merges concurrent calls for the same result."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future


class SingleFlight[Result]:
    def __init__(self) -> None:
        self._futures: dict[Hashable, Future[Result]] = {}
        self._lock = threading.Lock()

    def call(self, key: Hashable, function: Callable[[], Result]) -> Result:
        """Call `function`, or wait for the result or exception of the call with the same `key` that is in progress."""
        own_future = Future[Result]()
        with self._lock:
            future = self._futures.setdefault(key, own_future)
        if future is own_future:
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)
            finally:
                with self._lock:
                    del self._futures[key]
        return future.result()
