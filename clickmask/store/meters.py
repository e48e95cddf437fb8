"""Counters that all processes add to, so that any backend can report for the whole deployment."""

import math
import threading
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import cast

from redis import Redis, RedisError

from clickmask.store.connection import redis_key

BUCKET_SECONDS = (0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 10, 30, math.inf)

_KEY = redis_key("meters")
_FLUSH_SECONDS = 1


@dataclass(frozen=True)
class Readings:
    values: Mapping[str, float]

    def count(self, name: str, kind: str) -> int:
        return round(self.values.get(f"{name} {kind}", 0))

    def buckets(self, name: str) -> list[int]:
        """How many took at most each of `BUCKET_SECONDS`."""
        return list(accumulate(self.count(name, f"to {bound}") for bound in BUCKET_SECONDS))

    def seconds(self, name: str) -> float:
        return self.values.get(f"{name} sum", 0)

    def bound_of(self, name: str, share: float) -> float | None:
        """The time within which that share was done."""
        counts = self.buckets(name)
        return next(
            (
                bound
                for bound, count in zip(BUCKET_SECONDS, counts, strict=True)
                if count and count >= share * counts[-1]
            ),
            None,
        )


class Meters:
    """Adds up in memory, off the click path, and holds on to that while Redis is away."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._unsent = defaultdict[str, float](float)
        self._lock, self._sending = threading.Lock(), threading.Lock()
        threading.Thread(target=self._keep_flushing, daemon=True).start()

    def count(self, name: str, kind: str) -> None:
        self._add({f"{name} {kind}": 1})

    def time(self, name: str, seconds: float) -> None:
        bound = next(bound for bound in BUCKET_SECONDS if seconds <= bound)
        self._add({f"{name} to {bound}": 1, f"{name} sum": seconds})

    def read(self) -> Readings:
        self._flush()
        stored = cast(dict[bytes, bytes], self._redis.hgetall(_KEY))
        return Readings({name.decode(): float(value) for name, value in stored.items()})

    def _add(self, amounts: Mapping[str, float]) -> None:
        with self._lock:
            for name, amount in amounts.items():
                self._unsent[name] += amount

    def _flush(self) -> None:
        with self._sending, suppress(RedisError):
            with self._lock:
                amounts = {name: amount for name, amount in self._unsent.items() if amount}
            with self._redis.pipeline() as together:
                for name, amount in amounts.items():
                    together.hincrbyfloat(_KEY, name, amount)
                together.execute()
            self._add({name: -amount for name, amount in amounts.items()})

    def _keep_flushing(self) -> None:
        while not threading.Event().wait(_FLUSH_SECONDS):
            self._flush()
