"""The checks behind `clickmask doctor`. Each returns what it found, or raises with the mend."""

import time
from collections.abc import Callable, Generator, Iterator
from functools import cache, partial
from typing import Literal, NamedTuple

from clickmask.cli.backend import Backend
from clickmask.cli.connection_plan import fetch_webhook_token
from clickmask.cli.deployment import check_same_deployment
from clickmask.errors import ClickmaskError
from clickmask.geometry import Size
from clickmask.images.decode import decode_image
from clickmask.images.fetch import ImageFetcher
from clickmask.images.source import ImageSource
from clickmask.labelstudio import projects
from clickmask.labelstudio.client import LabelStudio
from clickmask.labelstudio.config import parse_config
from clickmask.labelstudio.config_repair import check_config, repair_config
from clickmask.labelstudio.connection import audit_ssrf_protection, check_backend_url
from clickmask.labelstudio.messages import ProjectInfo, project_number
from clickmask.labelstudio.webhooks import check_webhook
from clickmask.settings import load_settings

_FAILURES_SHOWN = 5


class Finding(NamedTuple):
    check: str
    state: Literal["ok", "note", "failed"]
    detail: str


class _Note(str):
    """The detail of a check that passed with a caveat."""


def _check(name: str, look: Callable[[], str]) -> Generator[Finding, None, bool]:
    try:
        detail = look()
        yield Finding(name, "note" if isinstance(detail, _Note) else "ok", detail)
    except ClickmaskError as error:
        yield Finding(name, "failed", str(error))
        return False
    return True


def _require(problem: str | None, otherwise: str) -> str:
    if problem:
        raise ClickmaskError(problem)
    return otherwise


class Checkup:
    def run(self, project: int | None) -> Iterator[Finding]:
        if not (yield from _check("Settings", self._settings)):
            return
        can_click = self.has_backend = yield from _check("Backend", self._backend)
        if can_click:
            status = self.status
            can_click &= yield from _check("Model", lambda: _require(status.model_problem, status.model))
            has_redis = yield from _check("Redis", lambda: _require(status.redis_problem, "answers"))
            can_click &= has_redis and (yield from _check("Workers", self._workers))
            if has_redis and not status.trainers:
                yield Finding("Training", "note", "No worker trains. To fine-tune, run `clickmask worker --training`.")
            for failure in status.failures[:_FAILURES_SHOWN]:
                place = f"project {project_number(failure.project) or 'unknown'}" + (
                    f", task {failure.task}" if failure.task else ""
                )
                yield Finding("Earlier failure", "note", f"{failure.time:%F %T} UTC, {place}: {failure.cause}")
        if not (yield from _check("Label Studio", self._token)):
            return
        if project is None and not (yield from _check("Projects", self._connected_projects)):
            return
        for number in self.connected if project is None else [project]:
            yield from _ProjectCheckup(self, number).run(can_click)
        if self.backend_urls:
            yield from _check("SSRF protection", self._check_ssrf_protection)

    def _settings(self) -> str:
        self.settings = load_settings()
        self.backend, self.label_studio = Backend(self.settings), LabelStudio(self.settings)
        self.backend_urls: set[str] = set()
        # Most projects share one backend URL.
        self.check_backend_url = cache(partial(check_backend_url, self.label_studio))
        self.check_same_deployment = cache(partial(check_same_deployment, self.settings))
        return "valid"

    def _backend(self) -> str:
        self.status = self.backend.status()
        return f"answers at {self.settings.url}"

    def _workers(self) -> str:
        running = (f"{worker.model} on {worker.device or 'nothing yet'}" for worker in self.status.workers)
        return _require(self.status.worker_problem, ", ".join(running))

    def _token(self) -> str:
        user = self.label_studio.call("GET", "/api/current-user/whoami")
        return f"{self.settings.label_studio_url} accepts the token of {user['email']}"

    def _connected_projects(self) -> str:
        numbers = projects.list_project_ids(self.label_studio)
        self.connected = [it for it in numbers if projects.our_backend(self.label_studio, it, self.settings.url)]
        if not self.connected:
            raise ClickmaskError("None is connected. Run `clickmask connect`.")
        return f"{len(self.connected)} connected"

    def _check_ssrf_protection(self) -> str:
        note = audit_ssrf_protection(self.label_studio, *self.backend_urls)
        return _Note(note) if note else "is enabled"


class _ProjectCheckup:
    def __init__(self, checkup: Checkup, number: int) -> None:
        self._checkup, self._label_studio, self._number = checkup, checkup.label_studio, number

    def run(self, can_click: bool) -> Iterator[Finding]:
        name = f"Project {self._number}"
        if not (yield from _check(f"{name}, labeling config", self._config)):
            return
        is_connected = yield from _check(f"{name}, connection", self._connection)
        can_click &= is_connected
        if is_connected and self._checkup.has_backend:
            yield from _check(f"{name}, webhook", self._check_webhook)
        if not self._project.get("task_number"):
            yield Finding(name, "note", "It has no tasks. Import one to have an image and a click checked.")
        elif (yield from _check(f"{name}, image", self._image)) and can_click:
            yield from _check(f"{name}, click", self._click)

    def _config(self) -> str:
        self._project = self._label_studio.project(self._number)
        self._labeling = parse_config(self._project["label_config"] or "")
        images = check_config(self._labeling)
        if repair_config(self._labeling.xml) != self._labeling.xml:
            cause = "The editor would select the wrong tool on the next task." if images else "It has no prompt tool."
            raise ClickmaskError(f"{cause} Run `clickmask connect {self._number}`.")
        self._tag = images[0]
        output = self._labeling.target(self._tag, []).drawing
        return f"objects go to {output.name!r} ({output.type})"

    def _connection(self) -> str:
        mend = f"Run `clickmask connect {self._number}`."
        backends = projects.backends_of(self._label_studio, self._number)
        if not (interactive := [backend for backend in backends if backend["is_interactive"]]):
            cause = "Its backend is not set to be interactive." if backends else "It has no backend."
            raise ClickmaskError(f"{cause} {mend}")
        self._connected = interactive[0]
        url = self._connected["url"].rstrip("/")
        ours = projects.our_backend(self._label_studio, self._number, self._checkup.settings.url)
        if not ours or ours["id"] != self._connected["id"]:
            fix = "Delete that connection." if ours else f"Run `clickmask connect {self._number} --replace`."
            raise ClickmaskError(f"The editor calls another backend, {self._connected['title']!r} at {url}. {fix}")
        self._checkup.check_backend_url(url)
        self._checkup.backend_urls.add(url)
        if self._connected["state"] != "CO":
            raise ClickmaskError(
                f"Label Studio cannot use {url}. Check that it reaches that address and has the credentials. {mend}"
            )
        note = self._checkup.check_same_deployment(url)
        return _Note(note) if note else f"Label Studio reaches {url}"

    def _check_webhook(self) -> str:
        token = fetch_webhook_token(self._checkup.backend, self._number)
        if omitted_actions := check_webhook(self._label_studio, self._number, self._connected["url"], token):
            return _Note(f"It does not send {', '.join(omitted_actions)}. Enable them in Settings > Webhooks.")
        return "is active and has the current token"

    def _image(self) -> str:
        query = {"project": self._number, "page_size": 1, "resolve_uri": "false"}
        self._task = self._label_studio.call("GET", "/api/tasks/", params=query)["tasks"][0]
        tag = self._labeling.images[self._tag]
        self._tag = next(tag.expand_repeaters(self._task["data"]), tag).name
        url = self._labeling.image_url(self._tag, 0, self._task["data"])
        self._source = ImageSource(ProjectInfo.model_validate(self._project).key, self._task["id"], url)
        self._size = Size(*decode_image(ImageFetcher(self._checkup.settings).fetch(self._source)).size)
        return f"{self._source} is {self._size}"

    def _click(self) -> str:
        # Without an ID the point stands alone, whatever the task's regions.
        point = {"type": "keypoint", "to_name": self._tag, "value": {"x": 50, "y": 50}}
        context, start = {"result": [point]}, time.monotonic()
        # Directly first, since Label Studio hides the cause of a failure.
        task = {"id": self._task["id"], "data": self._task["data"]}
        request = {
            "tasks": [task],
            "project": self._source.project,
            "label_config": self._project["label_config"],
        }
        self._checkup.backend.call("POST", "/predict", request | {"params": {"context": context}})
        path = f"/api/ml/{self._connected['id']}/interactive-annotating"
        answer = self._label_studio.call("POST", path, json={"task": task["id"], "context": context})
        if not (answer.get("data") or {}).get("result"):
            raise ClickmaskError(
                f"The backend answers us but not Label Studio: {answer.get('errors', 'no mask')}. "
                f"Run `clickmask connect {self._number}`."
            )
        return f"a mask came back through Label Studio in {time.monotonic() - start:.1f} s"
