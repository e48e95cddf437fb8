"""Whether a project has pre-labels, and those that are ready for Label Studio to ask for."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import orjson
from redis import Redis

from clickmask.prelabeling.options import Style
from clickmask.store.connection import redis_key
from clickmask.store.files import Stored, read_record, write_record
from clickmask.store.versions import Versions
from clickmask.training.options import Kind

_READY_SECONDS = 3600
_QUEUED_SECONDS, _BACKLOG_SECONDS = 600, 24 * 3600
_CAMPAIGN_SECONDS = 7 * 24 * 3600


class Switch(Stored):
    is_on: bool = False
    style: Style = Style()
    # Label Studio shows and samples only predictions whose version is the title of the project's backend.
    title: str = ""


class Prelabels:
    def __init__(self, redis: Redis, weights_dir: Path, project: str) -> None:
        self.versions = Versions(weights_dir, project, Kind.PRELABELS)
        self._redis = redis
        self._project = project
        self._file = self.versions.folder / "switch.json"

    def switch(self) -> Switch:
        return read_record(self._file, Switch) or Switch()

    def set_switch(self, switch: Switch) -> None:
        write_record(self._file, switch)

    def signer(self, model: str, base_digest: str | None, config: str) -> Callable[[Sequence[str]], str]:
        """From a task's image URLs to a name that changes with anything that would change its pre-labels."""
        version = self.versions.served(base_digest)
        parts = [model, version and version.number, self.switch().style.model_dump(), config]
        return lambda urls: hashlib.sha256(orjson.dumps([*parts, urls])).hexdigest()[:16]

    def put(self, task: int, signature: str, prediction: dict[str, Any]) -> None:
        self._redis.set(self._key("ready", task, signature), orjson.dumps(prediction), ex=_READY_SECONDS)

    def has(self, task: int, signature: str) -> bool:
        return bool(self._redis.exists(self._key("ready", task, signature)))

    def take(self, task: int, signature: str) -> dict[str, Any] | None:
        """Only one caller gets it, so that it is stored once."""
        stored = cast(bytes | None, self._redis.getdel(self._key("ready", task, signature)))
        return dict(orjson.loads(stored)) if stored else None

    def mark_queued(self, tasks: Sequence[int], *, delivers: bool) -> list[bool]:
        """For each, whether it was not queued yet. The mark runs out in case its job is lost."""
        seconds = _BACKLOG_SECONDS if delivers else _QUEUED_SECONDS
        with self._redis.pipeline(transaction=False) as together:
            for task in tasks:
                together.set(self._key("queued", task, delivers), 1, nx=True, ex=seconds)
            return list(map(bool, together.execute()))

    def unmark_queued(self, *tasks: int, delivers: bool) -> None:
        self._redis.delete(*(self._key("queued", task, delivers) for task in tasks))

    def note_empty(self, task: int, signature: str) -> None:
        """A prediction without regions has no place for its signature."""
        self._redis.set(self._key("empty", task), signature, ex=_CAMPAIGN_SECONDS)

    def was_empty(self, task: int, signature: str) -> bool:
        return self._redis.get(self._key("empty", task)) == signature.encode()

    def set_campaign(self, campaign: str) -> None:
        """What is left of the one before it is dropped."""
        self._redis.set(self._key("campaign"), campaign, ex=_CAMPAIGN_SECONDS)

    def is_current(self, campaign: str) -> bool:
        return self._redis.get(self._key("campaign")) == campaign.encode()

    def _key(self, *parts: object) -> str:
        return redis_key("prelabel", self._project, *parts)
