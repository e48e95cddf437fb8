"""What the status page and the metrics show. It comes from Redis and the weights folder, never from Label Studio."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from redis import RedisError

from clickmask.errors import ClickmaskError
from clickmask.labelstudio.messages import project_number
from clickmask.store.effort import Effort, read_effort
from clickmask.store.meters import Readings
from clickmask.store.runs import Run, Runs
from clickmask.store.status import Status
from clickmask.store.versions import project_folder
from clickmask.training.options import Kind
from clickmask_backend.service import Service

_RUNS_SHOWN = 5


@dataclass
class ProjectState:
    key: str
    click_model: str
    prelabeler: str | None = None  # None while pre-labels are off.
    effort: Effort = field(default_factory=Effort)
    runs: list[Run] = field(default_factory=list)
    problem: str | None = None

    @property
    def number(self) -> int:
        return project_number(self.key)


@dataclass(frozen=True)
class Oversight:
    status: Status
    readings: Readings | None  # None without Redis.
    projects: list[ProjectState]

    @classmethod
    def of(cls, service: Service) -> Oversight:
        weights_dir = service.settings.weights_dir
        status, readings, keys = service.status(), None, {it.name for it in weights_dir.glob("projects/*")}
        with suppress(RedisError):
            readings = service.meters.read()
            keys |= Runs.training_projects(service.redis)
        states = (_project(service, weights_dir, key) for key in keys if re.fullmatch(r"[0-9]+\.[0-9]+", key))
        return cls(status, readings, sorted(states, key=lambda it: (it.number, it.key)))


def _project(service: Service, weights_dir: Path, key: str) -> ProjectState:
    state, runs = ProjectState(key, service.served.name(key)), Runs(service.redis, weights_dir, key)
    try:
        state.runs = [*_active(runs), *runs.finished(_RUNS_SHOWN)]
        if service.prelabels.is_on(key):
            state.prelabeler = service.served.name(key, Kind.PRELABELS)
        state.effort = read_effort(project_folder(weights_dir, key))
    except ClickmaskError as error:
        state.problem = str(error)
    return state


def _active(runs: Runs) -> Iterator[Run]:
    with suppress(RedisError):
        yield from filter(None, [runs.active()])
