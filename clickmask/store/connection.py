"""The connection to Redis, and the prefix that keeps our keys apart from others'."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.client import Pipeline
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import TimeoutError as RedisTimeoutError
from redis.retry import Retry

from clickmask.errors import SettingsError, UnavailableError
from clickmask.settings import Settings


class ImpatientRedis(Redis):
    """After a time-out it refuses at once until Redis answers again. A click makes several calls, and needs none."""

    _is_silent = False

    def execute_command(self, *arguments: Any, **options: Any) -> Any:
        self._refuse_if_silent()
        try:
            return super().execute_command(*arguments, **options)  # type: ignore[no-untyped-call]
        except RedisTimeoutError:
            if not self._is_silent:
                self._is_silent = True
                threading.Thread(target=self._listen, daemon=True).start()
            raise

    def pipeline(self, transaction: bool = True, shard_hint: Any = None) -> Pipeline:
        self._refuse_if_silent()
        return super().pipeline(transaction, shard_hint)

    def _refuse_if_silent(self) -> None:
        if self._is_silent:
            raise RedisTimeoutError("it has stopped answering")

    def _listen(self) -> None:
        while self._is_silent:
            try:
                super().execute_command("PING")  # type: ignore[no-untyped-call]
            except RedisError as error:
                self._is_silent = isinstance(error, RedisTimeoutError)
            else:
                self._is_silent = False


def connect(settings: Settings, timeout_seconds: float | None = 5, kind: type[Redis] = Redis) -> Redis:
    """Connects on first use. A single retry replaces a connection that a restart of Redis left dead."""
    if not settings.redis_url:
        raise SettingsError("REDIS_URL is not set. Set it, or run `clickmask up`, which starts its own Redis.")
    try:
        return kind.from_url(
            settings.redis_url.get_secret_value(),
            socket_connect_timeout=2,
            socket_timeout=timeout_seconds,
            retry=Retry(NoBackoff(), 1, supported_errors=(RedisConnectionError,)),
            max_connections=1024,
        )
    except ValueError as error:
        raise SettingsError("REDIS_URL is not a valid URL, as in redis://:password@host:6379/0.") from error


def redis_key(*parts: object) -> str:
    return ":".join(map(str, ("clickmask", *parts)))


def explain(error: RedisError) -> UnavailableError:
    return UnavailableError(f"Redis is unavailable ({error}). Check it and REDIS_URL.")


@contextmanager
def explaining_redis_errors() -> Iterator[None]:
    try:
        yield
    except RedisError as error:
        raise explain(error) from error
