"""Limits what a job in Redis can make a worker run."""

from collections.abc import Callable, Mapping
from typing import Any

from rq.job import Job


def job_class_for(functions: Mapping[str, Callable[..., object]]) -> type[Job]:
    """rq would import and call whatever a job in Redis names. These jobs can name only `functions`."""

    class KnownJob(Job):
        @property
        def func(self) -> Callable[..., object]:
            return functions[self.func_name or ""]

        def restore(self, raw_data: Any) -> None:
            extras = ("callback", "webhook")
            super().restore(
                {key: value for key, value in raw_data.items() if not any(extra in str(key) for extra in extras)}
            )

    return KnownJob
