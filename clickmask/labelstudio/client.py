"""Label Studio's API. This is the only place that holds the token."""

import json
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

import httpx

from clickmask.errors import InputError, SettingsError, UpstreamError
from clickmask.http_client import create_client, create_timeout, get_connection_advice
from clickmask.labelstudio.messages import ProjectInfo
from clickmask.retries import IDEMPOTENT, call_with_retries
from clickmask.settings import Settings

_TIMEOUT_SECONDS = 30
_ACCESS_SECONDS = 120  # Label Studio honours an access token for 300.
_FILE_ROUTES = re.compile(r"/(data|storage-data)/.*|/(tasks|projects)/\d+/(resolve|presign)/?")
_IS_OPEN = {"filter": "filter:tasks:completed_at", "operator": "empty", "type": "Datetime", "value": True}
_BRIEFLY = {"include": "id,data,total_predictions"}
_TOKEN_MEND = (
    "Set LABEL_STUDIO_API_KEY to a personal access token from Account & Settings in Label Studio. "
    "A legacy token works only where the organization has enabled those."
)


def get_status_advice(response: httpx.Response) -> str:
    """Return sentences to append to the message for an error status that LABEL_STUDIO_URL answered with."""
    sub_path_advice = " If a reverse proxy serves Label Studio under a sub-path, include it in LABEL_STUDIO_URL."
    return (sub_path_advice if response.status_code == 404 else "") + get_connection_advice(response.url)


class RefusedError(UpstreamError):
    """Label Studio understood the call and answered with an error status."""

    def __init__(self, response: httpx.Response) -> None:
        self.answer_status = response.status_code
        self.advice = ""
        try:
            body = response.json()
            detail = body.get("validation_errors") or body["detail"]
        except ValueError, KeyError, AttributeError:
            # Not an error of the API: the response is from a proxy, or for an unknown path.
            detail = f"{response.reason_phrase}."
            self.advice = get_status_advice(response)
        call = f"{response.request.method} {response.url.path}"
        super().__init__(f"Label Studio answered {response.status_code} to {call}: {str(detail)[:500]}{self.advice}")


class LabelStudio:
    def __init__(self, settings: Settings) -> None:
        self._base = httpx.URL(settings.label_studio_url)
        self._prefix = self._base.path.rstrip("/")
        self._token = settings.label_studio_api_key
        self._http = create_client(_TIMEOUT_SECONDS)
        self._access: tuple[str, float] = ("", 0)

    def url(self, path: str) -> httpx.URL:
        """Resolves a path as Label Studio's pages would, also where it is served under a prefix."""
        is_complete = path.startswith(("//", f"{self._prefix}/"))
        return self._base.join(path if is_complete else self._prefix + path)

    def serves(self, url: httpx.URL) -> bool:
        return (url.scheme, url.host, url.port) == (self._base.scheme, self._base.host, self._base.port)

    def is_file(self, url: httpx.URL) -> bool:
        """Whether `url` is one of its routes for task data. A task must not aim the token at any other."""
        path = url.path.removeprefix(self._prefix)
        is_ours = self.serves(url) and url.path.startswith(self._prefix)
        return is_ours and ".." not in path.split("/") and bool(_FILE_ROUTES.fullmatch(path))

    def open(self, request: httpx.Request) -> httpx.Response:
        """Sends `request` with the token, follows no redirect, and leaves the body unread."""
        assert self.serves(request.url)
        for is_retry in (False, True):
            request.headers["Authorization"] = self._authorization(request.extensions["timeout"], renew=is_retry)
            response = self._send(request)
            if response.status_code != 401:
                return response
            response.close()
        raise UpstreamError(f"Label Studio refused the token. {_TOKEN_MEND}")

    def call(self, method: str, path: str, *, timeout: float = _TIMEOUT_SECONDS, **options: Any) -> Any:
        """Returns the JSON answer. Retries share `timeout`. `options` are those of httpx's `build_request`."""

        def send_request(remaining_seconds: float) -> Any:
            request = self._http.build_request(
                method, self.url(path), timeout=create_timeout(remaining_seconds), **options
            )
            return self._json(self.open(request))

        return call_with_retries(send_request, timeout)

    def project(self, number: int) -> dict[str, Any]:
        try:
            return dict(self.call("GET", f"/api/projects/{number}/"))
        except RefusedError as error:
            if error.answer_status == 404:
                message = f"Label Studio has no project {number}. Its number is in its URL.{error.advice}"
                raise InputError(message) from error
            raise

    def project_info(self, number: int) -> ProjectInfo:
        return ProjectInfo.model_validate(self.project(number))

    def tasks(
        self, project: int, filters: Sequence[object] = (), after: int = 0, page_size: int = 50, **query: str
    ) -> Iterator[dict[str, Any]]:
        """In order of their numbers. Each page starts after the last, so new work cannot shift the pages."""
        while True:
            later = {"filter": "filter:tasks:id", "operator": "greater", "type": "Number", "value": after}
            page = self._page(project, [*filters, later], "id", page_size, query)
            yield from (tasks := page["tasks"])
            # TASK_API_PAGE_SIZE_MAX can shorten any page. `total` counts the matching tasks from this page on.
            if not tasks or page.get("total", 0) <= len(tasks) < page_size:
                return
            after = tasks[-1]["id"]

    def open_tasks(self, project: int, after: int = 0, page_size: int = 200) -> Iterator[dict[str, Any]]:
        """The id, data and total_predictions of those that still need labeling, in the order of the label stream."""
        return self.tasks(project, [_IS_OPEN], after, page_size, **_BRIEFLY)

    def least_sure_tasks(self, project: int, count: int) -> list[dict[str, Any]]:
        """The open ones that uncertainty sampling gives next."""
        is_scored = {"filter": "filter:tasks:total_predictions", "operator": "greater", "type": "Number", "value": 0}
        return list(self._page(project, [_IS_OPEN, is_scored], "predictions_score", count, _BRIEFLY)["tasks"])

    def _page(
        self, project: int, filters: Sequence[object], order: str, count: int, query: dict[str, str]
    ) -> dict[str, Any]:
        view = {"filters": {"conjunction": "and", "items": filters}, "ordering": [f"tasks:{order}"]}
        params = {"project": project, "resolve_uri": "false", "page_size": count, "query": json.dumps(view)}
        return dict(self.call("GET", "/api/tasks/", params=params | query, timeout=120))

    def _authorization(self, timeouts: dict[str, float], *, renew: bool) -> str:
        if not self._token:
            raise SettingsError(f"LABEL_STUDIO_API_KEY is not set. {_TOKEN_MEND}")
        token = self._token.get_secret_value()
        if token.count(".") != 2:
            return f"Token {token}"
        # A personal access token is a JWT, good only for getting short-lived ones.
        # Threads refresh without a lock, so that none waits for another's longer timeout.
        if renew or time.monotonic() > self._access[1]:
            request = self._http.build_request(
                "POST",
                self.url("/api/token/refresh"),
                json={"refresh": token},
                extensions={"timeout": timeouts, IDEMPOTENT: True},
            )
            response = self._send(request)
            if response.status_code in (400, 401):
                response.close()
                raise UpstreamError(f"Label Studio refused the token. {_TOKEN_MEND}")
            self._access = (self._json(response)["access"], time.monotonic() + _ACCESS_SECONDS)
        return f"Bearer {self._access[0]}"

    def _send(self, request: httpx.Request) -> httpx.Response:
        try:
            return self._http.send(request, stream=True)
        except httpx.TransportError as error:
            raise self._unreachable(error) from error

    def _json(self, response: httpx.Response) -> Any:
        try:
            if response.is_error:
                response.read()
                response.raise_for_status()
            if response.is_redirect:
                raise self._unreachable(f"it redirects to {response.headers['location'].partition('?')[0]}")
            # A response lives until the garbage collector runs, and `read` would leave the page in it.
            content = b"".join(response.iter_bytes())
            return json.loads(content) if content else None
        except httpx.HTTPStatusError as error:
            raise RefusedError(response) from error
        except httpx.TransportError as error:
            raise self._unreachable(error) from error
        except ValueError as error:
            raise self._unreachable("its answer is not JSON") from error
        finally:
            response.close()

    def _unreachable(self, cause: str | httpx.TransportError) -> UpstreamError:
        reason = str(cause) or type(cause).__name__
        return UpstreamError(
            f"Cannot reach Label Studio at {self._base} ({reason}). Start it, or correct LABEL_STUDIO_URL."
            + get_connection_advice(self._base, reason)
        )
