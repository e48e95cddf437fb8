"""A project's model versions in the weights folder.

`state.json` says which versions exist and which one is served. It is replaced last, and in one step.
"""

import hashlib
import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import Field

from clickmask.errors import ClickmaskError, InputError
from clickmask.memory import MemoryCache
from clickmask.prelabeling.options import Habits
from clickmask.store.files import Stored, locked, read_record, write_file, write_record
from clickmask.training.options import Kind, TrainingOptions

BASE = 0  # The model without fine-tuning.

_checksum_results = MemoryCache[bool](2**12, lambda _: 1)


class Version(Stored):
    number: int = BASE
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    run: str
    base_model: str
    base_digest: str  # It is served with these weights' encoder alone.
    weights_digest: str = ""
    labels: list[str]
    options: TrainingOptions
    trained_on: list[int]  # Tasks.
    held_out: list[int]
    figures: dict[str, Any]
    base_draws_boxes: bool = False  # Whether a box gets its first mask from the base model.
    habits: Habits | None = None  # Of a pre-labeler.

    def check_fits(self, base_digest: str) -> None:
        if self.base_digest != base_digest:
            raise InputError(
                f"Version {self.number} was trained on other weights than those in use. "
                f"Train again, or set CLICKMASK_MODEL back to {self.base_model}."
            )


class State(Stored):
    versions: list[int] = Field(default_factory=list)
    served: list[int] = Field(default_factory=list)  # In order. The last one is in service.
    is_pinned: bool = False
    last_number: int = BASE  # Numbers are never used again.

    @property
    def in_service(self) -> int:
        return self.served[-1] if self.served else BASE


def project_folder(weights_dir: Path, project: str) -> Path:
    """`project` comes from requests, so it is not trusted to be a plain name."""
    name = project if re.fullmatch(r"[0-9]+(\.[0-9]+)?", project) else hashlib.sha256(project.encode()).hexdigest()
    return weights_dir / "projects" / name


def version_name(model: str, version: Version | None, kind: Kind = Kind.CLICKS) -> str:
    if kind is Kind.CLICKS:
        return f"{model}+v{version.number}" if version else model
    return f"{model}+prelabels-v{version.number}" if version else f"{model}+everything"


class Versions:
    def __init__(self, weights_dir: Path, project: str, kind: Kind = Kind.CLICKS) -> None:
        self.kind = kind
        self.folder = project_folder(weights_dir, project) / ("" if kind is Kind.CLICKS else kind)

    def in_service(self, base_digest: str | None) -> Version | None:
        """None for the base model. Without a `base_digest`, a version is taken to fit."""
        if (number := self.state().in_service) == BASE:
            return None
        version = self.get(number)
        version.check_fits(base_digest or version.base_digest)
        return version

    def served(self, base_digest: str | None, *, verifies_weights: bool = True) -> Version | None:
        """The base model steps in for a version that is damaged, or is for other weights.

        Without `verifies_weights` no weights are read, and they count as intact unless this process found otherwise.
        """
        with suppress(ClickmaskError, OSError):
            if version := self.in_service(base_digest):
                is_intact = _checksum_results.get(self._identify_weights_file(version))
                if is_intact is None and verifies_weights:
                    self.weights(version)
                return None if is_intact is False else version
        return None

    def state(self) -> State:
        return read_record(self.folder / "state.json", State) or State()

    def get(self, number: int) -> Version:
        if not (version := read_record(self._file(number, "json"), Version)):
            raise InputError(f"The project has no version {number}. See `clickmask models list`.")
        return version

    def readable(self) -> list[Version]:
        """A damaged one must not keep anybody from rolling back."""
        found = []
        for number in self.state().versions:
            with suppress(ClickmaskError):
                found.append(self.get(number))
        return found

    def weights(self, version: Version) -> bytes:
        file = self._file(version.number, "safetensors")
        with suppress(OSError):
            identity, weights = self._identify_weights_file(version), file.read_bytes()
            if _checksum_results.put(identity, _digest(weights) == version.weights_digest):
                return weights
        raise ClickmaskError(f"{file} is missing or damaged. Restore it, or roll the project back.")

    def add(self, version: Version, weights: bytes, beaten: int) -> State:
        """Serves it, unless a version is pinned or the one that it beat has been replaced meanwhile."""
        with self._changing() as state:
            state.last_number = number = state.last_number + 1
            write_file(self._file(number, "safetensors"), weights)
            stored = version.model_copy(update={"number": number, "weights_digest": _digest(weights)})
            write_record(self._file(number, "json"), stored)
            state.versions.append(number)
            if not state.is_pinned and state.in_service == beaten:
                state.served.append(number)
        return state

    def pin(self, number: int) -> None:
        with self._changing() as state:
            if number != BASE:
                self.weights(self.get(number))
            if number != state.in_service:
                state.served.append(number)
            state.is_pinned = True

    def unpin(self) -> None:
        with self._changing() as state:
            state.is_pinned = False

    def roll_back(self) -> None:
        with self._changing() as state:
            if not state.served:
                raise InputError("The project has no earlier version: it is served by the base model.")
            undone = state.in_service
            while state.served and state.in_service == undone:
                state.served.pop()

    def delete(self, number: int) -> None:
        with self._changing() as state:
            if number not in state.versions:
                raise InputError(f"The project has no version {number}. See `clickmask models list`.")
            if number == state.in_service:
                raise InputError(f"Version {number} is in service. Roll back or pin another one first.")
            state.versions.remove(number)
            state.served = [served for served in state.served if served != number]
        for suffix in ("json", "safetensors"):
            self._file(number, suffix).unlink(missing_ok=True)

    def _identify_weights_file(self, version: Version) -> Hashable:
        status = (file := self._file(version.number, "safetensors")).stat()
        return file, version.weights_digest, status.st_size, status.st_ctime_ns

    def _file(self, number: int, suffix: str) -> Path:
        return self.folder / "versions" / f"{number}.{suffix}"

    @contextmanager
    def _changing(self) -> Iterator[State]:
        with locked(self.folder / "state.lock"):
            state = self.state()
            yield state
            write_record(self.folder / "state.json", state)


def _digest(weights: bytes) -> str:
    return hashlib.sha256(weights).hexdigest()
