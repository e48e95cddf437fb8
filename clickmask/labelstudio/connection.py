"""A project's ML backend connection: validating its URL and saving it."""

from typing import Any

from clickmask.errors import InputError, UpstreamError
from clickmask.labelstudio.client import LabelStudio, RefusedError
from clickmask.labelstudio.projects import BACKEND_TITLE, backends_of
from clickmask.labelstudio.ssrf import format_ssrf_instructions

_BACKEND_URL_HINT = (
    "--backend-url is the address at which Label Studio reaches the backend. "
    "For the Label Studio in compose.yaml, pass --backend-url http://backend.internal:9090."
)
# Label Studio validates the URLs of webhooks and of ML backends under separate settings.
_URL_ENDPOINTS = ("/api/webhooks/", "/api/ml/")
_BANNED_ADDRESS_MESSAGE = "reserved network address"
_UNUSED_LOOPBACK_URL = "http://127.255.255.254"


def check_backend_url(label_studio: LabelStudio, url: str) -> None:
    """Raise unless Label Studio accepts `url` for both a webhook and an ML backend. Changes nothing."""
    for endpoint in _URL_ENDPOINTS:
        if error := _validate_url(label_studio, endpoint, url):
            remediation = "Use http:// or https://, and an IP address or a resolvable host name with a dot."
            # A 400 adds only "Enter a valid URL" and the expected error for project 0.
            cause = remediation if error.answer_status == 400 else f"{remediation} {error}"
            raise _explain_rejection(url, cause) from error


def audit_ssrf_protection(label_studio: LabelStudio, *backend_urls: str) -> str | None:
    """Return the settings that allow only `backend_urls` if Label Studio accepts other internal addresses."""
    if all(_validate_url(label_studio, endpoint, _UNUSED_LOOPBACK_URL) for endpoint in _URL_ENDPOINTS):
        return None
    return f"Any Label Studio account can make it fetch internal addresses. {format_ssrf_instructions(*backend_urls)}"


def find_backend_to_replace(label_studio: LabelStudio, project_id: int, *, replace: bool) -> dict[str, Any] | None:
    """Return the project's third-party backend, if any. The editor calls only one, so it requires `replace`."""
    backend = max(backends_of(label_studio, project_id), key=lambda backend: backend["is_interactive"], default=None)
    if backend and not replace:
        raise InputError(
            f"Project {project_id} is connected to another backend, {backend['title']!r}. "
            "Add --replace to point that connection at clickmask."
        )
    return backend


def save_backend(
    label_studio: LabelStudio,
    project_id: int,
    existing: dict[str, Any] | None,
    url: str,
    credentials: tuple[str, str] | None,
) -> None:
    """Update the `existing` connection, or create one. Label Studio saves it only if `url` answers."""
    fields = {"project": project_id, "url": url, "is_interactive": True, "auth_method": "NONE"}
    if credentials:
        fields |= {"auth_method": "BASIC_AUTH", "basic_auth_user": credentials[0], "basic_auth_pass": credentials[1]}
    try:
        if existing:
            label_studio.call("PATCH", f"/api/ml/{existing['id']}", json=fields)
        else:
            label_studio.call("POST", "/api/ml/", json=fields | {"title": BACKEND_TITLE})
    except RefusedError as error:
        raise _explain_rejection(url, f"If the backend has moved, pass its new address. {error}") from error


def _validate_url(label_studio: LabelStudio, endpoint: str, url: str) -> RefusedError | None:
    """Return Label Studio's error for `url`, if any.

    No project has ID 0, so the request always fails validation: nothing is saved, and `url` is not contacted.
    """
    try:
        label_studio.call("POST", endpoint, json={"project": 0, "url": url})
    except RefusedError as error:
        if error.answer_status != 400 or "'url'" in str(error):
            return error
    return None


def _explain_rejection(url: str, cause: str) -> UpstreamError:
    if _BANNED_ADDRESS_MESSAGE in cause:
        return UpstreamError(
            f"Label Studio's SSRF protection blocks {url}. {_BACKEND_URL_HINT}\n{format_ssrf_instructions(url)}"
        )
    return UpstreamError(f"Label Studio cannot use {url}. {cause}\n{_BACKEND_URL_HINT}")
