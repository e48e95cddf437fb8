"""Retries of HTTP requests after a transient failure."""

import time
from collections.abc import Callable
from email.utils import mktime_tz, parsedate_tz

import httpx
from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception,
    stop_after_attempt,
    stop_before_delay,
    wait_exponential_jitter,
)

# The key in `httpx.Request.extensions` that marks a POST as safe to repeat.
IDEMPOTENT = "idempotent"

_MAX_ATTEMPTS = 4
_MIN_ATTEMPT_SECONDS = 1
_BACKOFF = wait_exponential_jitter(multiplier=0.2, jitter=0.2)
_GATEWAY_STATUSES = (502, 503, 504)
_DROPPED_CONNECTION = (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError)


def call_with_retries[Result](attempt: Callable[[float], Result], timeout_seconds: float) -> Result:
    """Call `attempt` with the seconds that remain of `timeout_seconds`, and again if it fails transiently.

    A failure is classified by the httpx error that is its `__cause__`. If the delay before the next attempt would
    exceed `timeout_seconds`, the failure is raised at once.
    """
    deadline = time.monotonic() + timeout_seconds
    retrying = Retrying(
        retry=retry_if_exception(_is_retryable),
        wait=_compute_delay,
        stop=stop_after_attempt(_MAX_ATTEMPTS) | stop_before_delay(timeout_seconds),
        reraise=True,
    )
    return retrying(lambda: attempt(max(deadline - time.monotonic(), _MIN_ATTEMPT_SECONDS)))


def _is_retryable(error: BaseException) -> bool:
    if isinstance(cause := error.__cause__, httpx.HTTPStatusError):
        # A 429 rejects the request before it is applied, whatever its method.
        status = cause.response.status_code
        return status == 429 or (status in _GATEWAY_STATUSES and _is_idempotent(cause.request))
    return isinstance(cause, _DROPPED_CONNECTION) and _is_idempotent(cause.request)


def _is_idempotent(request: httpx.Request) -> bool:
    """PATCH qualifies, because Label Studio's PATCH routes assign the fields that they are given."""
    return request.method != "POST" or IDEMPOTENT in request.extensions


def _compute_delay(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    if error and isinstance(error.__cause__, httpx.HTTPStatusError):
        return max(_BACKOFF(state), _parse_retry_after(error.__cause__.response.headers.get("retry-after", "")))
    return _BACKOFF(state)


def _parse_retry_after(value: str) -> float:
    """Return the delay in seconds for a number of seconds or an HTTP date, and 0 for any other `value`."""
    if value.isdecimal():
        return float(value)
    return mktime_tz(date) - time.time() if (date := parsedate_tz(value)) else 0
