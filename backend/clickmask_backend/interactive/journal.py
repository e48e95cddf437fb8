"""The recent prompts on an image and their suggestions. They fill the gap until Label Studio saves a draft."""

from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

import numpy as np
from pydantic import BaseModel
from redis import Redis, RedisError
from redis.client import Pipeline

from clickmask.geometry import Mask, Window
from clickmask.images.source import ImageSource
from clickmask.store.connection import redis_key

_TTL_SECONDS = 600
_MAX_FINISHED_RECORDS = 8


class Suggestion(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    """A mask that was returned. Label Studio does not report whether it was accepted or rejected."""

    region_id: str
    labels: tuple[str, ...]
    prompt_ids: list[str]
    runs: bytes  # int32, (run count, 3): the row, the first column, and the column after the last.

    @staticmethod
    def encode_runs(mask: Mask) -> bytes:
        return np.column_stack(mask.runs).astype(np.int32).tobytes()

    @cached_property
    def mask(self) -> Mask:
        runs = np.frombuffer(self.runs, np.int32).reshape(-1, 3).astype(np.int64)
        return Mask.from_runs(runs[:, 0], runs[:, 1:])


class PromptRecord(BaseModel):
    """One request, identified by its newest prompt. Times are Unix times."""

    prompt_id: str
    user: str | int | None  # Unknown until the labeler has a draft.
    received_at: float
    superseded_ids: set[str]  # The prompts whose suggestions this response replaces.
    box: Window | None = None
    answered_at: float | None = None
    suggestions: list[Suggestion] = []
    reopened_id: str | None = None  # The region that the prompt selected without changing it.

    @property
    def field(self) -> str:
        return f"{self.received_at} {self.prompt_id}"


class Journal:
    """Shared by all backends. While Redis is unavailable it is empty, and clicks rely on the draft alone."""

    def __init__(self, redis: Redis, source: ImageSource, image: tuple[str, int]) -> None:
        self._redis = redis
        self._key = redis_key("prompts", source.key, source.task, *image)
        self._records: list[PromptRecord] = []

    def save_record(self, record: PromptRecord) -> list[PromptRecord]:
        """Store `record`, and return the records that may be the same labeler's, oldest first."""
        with suppress(RedisError), self._redis.pipeline(transaction=False) as pipeline:
            self._queue_write(pipeline, record).hvals(self._key)
            records = map(PromptRecord.model_validate_json, pipeline.execute()[-1])
            self._records = sorted(records, key=lambda it: it.received_at)
        return [it for it in self._records if it.user in (None, record.user)]

    def finish_record(self, record: PromptRecord, pending_ids: Collection[str]) -> None:
        """Store the answered `record`, and evict the oldest records except the latest for each of `pending_ids`."""
        pending = {it.prompt_id: it.field for it in self._records if it.prompt_id in pending_ids}
        finished = [it.field for it in self._records if pending.get(it.prompt_id) != it.field]
        with suppress(RedisError), self._redis.pipeline(transaction=False) as pipeline:
            self._queue_write(pipeline, record)
            if evicted := finished[:-_MAX_FINISHED_RECORDS]:
                pipeline.hdel(self._key, *evicted)
            pipeline.execute()

    def _queue_write(self, pipeline: Pipeline, record: PromptRecord) -> Pipeline:
        pipeline.hset(self._key, record.field, record.model_dump_json())
        pipeline.expire(self._key, _TTL_SECONDS)
        return pipeline
