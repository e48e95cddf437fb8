"""A job that fails says why, and the worker carries on."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch
from redis import Redis, RedisError

from clickmask.errors import ClickmaskError, UnavailableError
from clickmask.store.connection import explaining_redis_errors
from clickmask.store.status import Failure, StatusBoard

log = logging.getLogger(__name__)


@contextmanager
def reporting(
    redis: Redis, project: str, task: int, verb: str, on_failure: Callable[[ClickmaskError], None] = lambda _: None
) -> Iterator[None]:
    fields = {"project": project, "task": task}
    try:
        with explaining_redis_errors():
            yield
        return
    except ClickmaskError as error:
        failure = error
    except torch.OutOfMemoryError, MemoryError:
        torch.cuda.empty_cache()
        failure = UnavailableError("The worker ran out of memory. Free some, or choose a smaller CLICKMASK_MODEL.")
    except Exception as error:
        log.exception("Failed to %s task %d", verb, task, extra=fields)
        failure = ClickmaskError(f"The worker failed with {type(error).__name__}. See its log.")
    log.warning("Cannot %s task %d: %s", verb, task, failure, extra=fields)
    with suppress(RedisError):
        if not isinstance(failure.__cause__, RedisError):  # A waiter outlasts that, and asks again.
            on_failure(failure)
        StatusBoard(redis).report(Failure(project=project, task=task, cause=str(failure)))
