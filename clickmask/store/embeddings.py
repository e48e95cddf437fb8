"""Embeddings in Redis, under a byte budget, and which image each URL gave."""

import re
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast

from redis import OutOfMemoryError, Redis, RedisError, ResponseError

from clickmask.geometry import Size
from clickmask.images.source import ImageRecord, ImageSource
from clickmask.store.connection import redis_key

_RECORD_SECONDS = 24 * 3600
_CLAIM_SECONDS = 6
_LAST_USED, _SIZES = redis_key("embeddings", "last-used"), redis_key("embeddings", "sizes")

# We evict, because Redis's own eviction would take rq's keys too. Its clock orders uses across machines.
_NOW = "local clock = redis.call('TIME'); local now = clock[1] + clock[2] / 1e6"
_MARK_USED = f"{_NOW}; redis.call('ZADD', KEYS[2], 'XX', now, KEYS[1])"
# Bulk work replaces only what has lain unused for an hour, and is itself the first to make room.
_ADMIT = f"""
{_NOW}
local budget, is_bulk = tonumber(ARGV[1]), ARGV[2] == '1'
redis.call('ZREM', KEYS[2], KEYS[1])
redis.call('HDEL', KEYS[3], KEYS[1])
local total = redis.call('STRLEN', KEYS[1])
for _, size in ipairs(redis.call('HVALS', KEYS[3])) do total = total + size end
while total > budget do
    local oldest = redis.call('ZRANGE', KEYS[2], 0, 0, 'WITHSCORES')
    if not oldest[1] then break end
    if is_bulk and tonumber(oldest[2]) > now - 3600 then return 1 - redis.call('UNLINK', KEYS[1]) end
    total = total - (redis.call('HGET', KEYS[3], oldest[1]) or 0)
    redis.call('ZREM', KEYS[2], oldest[1])
    redis.call('HDEL', KEYS[3], oldest[1])
    redis.call('UNLINK', oldest[1])
end
redis.call('HSET', KEYS[3], KEYS[1], redis.call('STRLEN', KEYS[1]))
redis.call('ZADD', KEYS[2], is_bulk and now - 600 or now, KEYS[1])
return 1
"""


class EmbeddingStore:
    def __init__(self, redis: Redis, budget_bytes: int) -> None:
        self._redis = redis
        self._budget_bytes = budget_bytes
        self._mark_used = redis.register_script(_MARK_USED)

    def record(self, source: ImageSource) -> ImageRecord | None:
        return _to_record(self._redis.get(redis_key("image", source.key)))

    def remember(self, source: ImageSource, record: ImageRecord) -> None:
        text = f"{record.digest} {record.size.width} {record.size.height}"
        self._redis.set(redis_key("image", source.key), text, ex=_RECORD_SECONDS)

    def forget(self, source: ImageSource) -> ImageRecord | None:
        """Makes the URL be looked at again, and returns what it held. An unchanged image keeps its embeddings."""
        return _to_record(self._redis.getdel(redis_key("image", source.key)))

    def has(self, key: str) -> bool:
        return bool(self._redis.exists(redis_key("embedding", key)))

    def get(self, key: str) -> bytes | None:
        if not (stored := cast(bytes | None, self._redis.get(redis_key("embedding", key)))):
            return None
        if _checksum(data := stored[:-4]) == stored[-4:]:
            return data
        self._redis.delete(redis_key("embedding", key))  # Damaged, so have it made again.
        return None

    def put(self, key: str, data: bytes, *, is_bulk: bool = False) -> bool:
        """Returns whether there was room, which only bulk work can lack."""
        try:
            return self._put(key, data, is_bulk)
        except OutOfMemoryError:
            self.shed()
            return self._put(key, data, is_bulk)

    def _put(self, key: str, data: bytes, is_bulk: bool) -> bool:
        # The data stays out of the script, which would copy it twice.
        with self._redis.pipeline() as together:
            together.set(name := redis_key("embedding", key), data + _checksum(data))
            together.eval(_ADMIT, 3, name, _LAST_USED, _SIZES, str(self.room()), str(int(is_bulk)))
            return bool(together.execute()[1])

    def bytes_used(self) -> int:
        return sum(map(int, cast(list[bytes], self._redis.hvals(_SIZES))))

    def shed(self) -> None:
        """Drops the older half. A Redis that is full refuses everything else, the jobs and our script included."""
        if oldest := cast(list[bytes], self._redis.zrange(_LAST_USED, 0, self._redis.zcard(_LAST_USED) // 2)):
            self._redis.unlink(*oldest)
            self._redis.zrem(_LAST_USED, *oldest)
            self._redis.hdel(_SIZES, *map(bytes.decode, oldest))

    def mark_used(self, key: str) -> None:
        self._mark_used([redis_key("embedding", key), _LAST_USED, _SIZES])

    @contextmanager
    def claim(self, key: str) -> Iterator[bool]:
        """Yields whether the caller should compute `key`. The claim lapses soon after its holder dies."""
        lock = self._redis.lock(redis_key("claim", key), _CLAIM_SECONDS, thread_local=False)
        if not lock.acquire(blocking=False):
            yield False
            return
        done = threading.Event()

        def renew() -> None:
            # A lost claim costs at worst a second encoder run.
            with suppress(RedisError):
                while not done.wait(_CLAIM_SECONDS / 4):
                    lock.reacquire()

        threading.Thread(target=renew, daemon=True).start()
        try:
            yield not self.has(key)
        finally:
            done.set()
            with suppress(RedisError):
                lock.release()

    def room(self) -> int:
        """Redis rounds allocations up, and needs room for jobs and for what is on its way in and out."""
        try:
            limit = cast(dict[str, int], self._redis.info("memory")).get("maxmemory")
        except ResponseError:  # An ACL denies INFO, or it is disabled. `put` still evicts when Redis is full.
            limit = None
        return min(self._budget_bytes, limit // 2) if limit else self._budget_bytes


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4)


def _to_record(stored: object) -> ImageRecord | None:
    if not isinstance(stored, bytes) or not (parts := re.fullmatch(rb"(\w+) (\d+) (\d+)", stored)):
        return None
    return ImageRecord(parts[1].decode(), Size(int(parts[2]), int(parts[3])))
