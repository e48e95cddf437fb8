"""The connection step of `clickmask connect`: validate everything, then save it."""

from dataclasses import dataclass
from typing import Any

from clickmask.cli.backend import Backend
from clickmask.cli.deployment import check_same_deployment
from clickmask.labelstudio.client import LabelStudio
from clickmask.labelstudio.connection import (
    audit_ssrf_protection,
    check_backend_url,
    find_backend_to_replace,
    save_backend,
)
from clickmask.labelstudio.projects import our_backend
from clickmask.labelstudio.webhooks import save_webhook
from clickmask.settings import Settings


@dataclass(frozen=True)
class ConnectionPlan:
    backend_url: str
    existing_backend: dict[str, Any] | None
    notes: list[str]


def plan_connection(
    settings: Settings, label_studio: LabelStudio, project_id: int | None, backend_url: str | None, *, replace: bool
) -> ConnectionPlan:
    """Validate a connection without changing anything. `project_id` is None for a project not yet created."""
    Backend(settings).call("GET", "/versions")  # Raises unless the backend answers and accepts the credentials.
    url, existing = (backend_url or settings.url).rstrip("/"), None
    if project_id is not None:
        if (existing := our_backend(label_studio, project_id, url)) and not backend_url:
            url = existing["url"].rstrip("/")
        existing = existing or find_backend_to_replace(label_studio, project_id, replace=replace)
    check_backend_url(label_studio, url)
    notes = (check_same_deployment(settings, url), audit_ssrf_protection(label_studio, url))
    return ConnectionPlan(url, existing, [note for note in notes if note])


def apply_connection(settings: Settings, label_studio: LabelStudio, project_id: int, plan: ConnectionPlan) -> None:
    """Save the connection and its webhook. If Label Studio cannot reach the backend, neither is changed."""
    token = fetch_webhook_token(Backend(settings), project_id)
    save_backend(label_studio, project_id, plan.existing_backend, plan.backend_url, settings.basic_auth)
    previous_url = plan.existing_backend["url"] if plan.existing_backend else None
    save_webhook(label_studio, project_id, plan.backend_url, token, previous_url)


def fetch_webhook_token(backend: Backend, project_id: int) -> str:
    return str(backend.call("GET", f"/projects/{project_id}/webhook-token")["token"])
