"""The same service as a model for `label-studio-ml`, for teams that host their backends with it."""

import functools
import ipaddress
import logging
import os
from contextlib import suppress
from typing import Any

import flask
from cachetools.func import ttl_cache
from label_studio_ml.api import _server
from label_studio_ml.model import LabelStudioMLBase

from clickmask.errors import InputError
from clickmask.labelstudio.messages import PredictRequest, ProjectInfo, WebhookRequest, parse_message
from clickmask.labelstudio.projects import WEBHOOK_HEADER
from clickmask.models.runtime import tune_process
from clickmask.settings import load_settings
from clickmask_backend.access import WRONG_CREDENTIALS, is_authenticated, is_signed_event
from clickmask_backend.service import Service
from clickmask_backend.wire import MAX_REQUEST_BYTES

log = logging.getLogger(__name__)

_PROJECT_SECONDS = 5


class Clickmask(LabelStudioMLBase):  # type: ignore[misc]
    """Holds nothing: its host makes a new one at will, and mixes up the projects of those it keeps."""

    def predict(self, tasks: list[dict[str, Any]], context: dict[str, Any] | None = None, **_: object) -> list[Any]:
        if not tasks:
            return []
        project = _project(int(tasks[0]["project"]))
        request = {"tasks": tasks, "project": project.key, "label_config": project.label_config}
        return _loaded_service().predict(parse_message(request | {"params": {"context": context}}, PredictRequest))

    def fit(self, event: str, data: dict[str, Any], **_: object) -> None:
        _service(os.getpid()).handle_webhook(parse_message(data | {"action": event}, WebhookRequest))

    def process_event(self, event: str, data: dict[str, Any], *_: object) -> None:
        """The host's own would ignore Start Training."""
        self.fit(event, data)


@functools.cache
def _service(process: int) -> Service:
    """The host forks for each event, and threads do not survive that."""
    return Service(_SETTINGS)


@functools.cache
def _loaded_service() -> Service:
    tune_process()
    service = _service(os.getpid())
    service.loader.start(on_fatal=lambda: log.error("%s", service.loader.problem))
    return service


@ttl_cache(ttl=_PROJECT_SECONDS)
def _project(number: int) -> ProjectInfo:
    return _loaded_service().label_studio.project_info(number)


def _guard() -> tuple[dict[str, str], int] | None:
    """The host listens on all addresses and asks nobody for credentials."""
    request = flask.request
    if request.path == "/health":
        return None
    if not _SETTINGS.basic_auth and not ipaddress.ip_address(request.remote_addr or "").is_loopback:
        return {"detail": "Set BASIC_AUTH_USER and BASIC_AUTH_PASS to take requests from other machines."}, 403
    if request.content_length is None and request.method == "POST":
        return {"detail": "Send a Content-Length."}, 411
    if (request.content_length or 0) > MAX_REQUEST_BYTES:
        return {"detail": "The request is too large."}, 413
    if is_authenticated(request.headers.get("Authorization", ""), _SETTINGS.basic_auth) or _is_signed_event(request):
        return None
    return {"detail": WRONG_CREDENTIALS}, 401


def _is_signed_event(request: flask.Request) -> bool:
    with suppress(InputError):
        if request.path == "/webhook" and (token := request.headers.get(WEBHOOK_HEADER)):
            return is_signed_event(parse_message(request.get_json(), WebhookRequest), token, _SETTINGS)
    return False


_SETTINGS = load_settings()
_server.before_request_funcs.setdefault(None, []).insert(0, _guard)
