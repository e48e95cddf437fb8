"""The webhook that sends a project's events to the backend."""

from typing import Any

from clickmask.errors import UpstreamError
from clickmask.labelstudio.client import LabelStudio
from clickmask.labelstudio.projects import WEBHOOK_HEADER, list_webhooks

_HANDLED_ACTIONS = ("TASKS_CREATED", "ANNOTATION_CREATED", "ANNOTATION_UPDATED")


def save_webhook(
    label_studio: LabelStudio, project_id: int, backend_url: str, token: str, previous_backend_url: str | None
) -> None:
    """Leave the project one webhook for `backend_url` and none for `previous_backend_url`.

    An existing clickmask webhook keeps its actions and its other headers.
    """
    webhooks, url = list_webhooks(label_studio, project_id), _build_webhook_url(backend_url)
    fields = {"project": project_id, "url": url, "is_active": True, "send_payload": True}
    if existing := _find_webhook(webhooks, url):
        fields |= {
            "headers": existing["headers"] | {WEBHOOK_HEADER: token},
            "actions": existing["actions"],  # A PATCH without this field clears it.
            "send_for_all_actions": existing["send_for_all_actions"] or not existing["actions"],
        }
        label_studio.call("PATCH", f"/api/webhooks/{existing['id']}/", json=fields)
    else:
        label_studio.call("POST", "/api/webhooks/", json=fields | {"headers": {WEBHOOK_HEADER: token}})

    backend_webhook_urls = {url, _build_webhook_url(previous_backend_url or backend_url)}
    for webhook in webhooks:
        if webhook is not existing and (webhook["url"] in backend_webhook_urls or WEBHOOK_HEADER in webhook["headers"]):
            label_studio.call("DELETE", f"/api/webhooks/{webhook['id']}/")


def check_webhook(label_studio: LabelStudio, project_id: int, backend_url: str, token: str) -> list[str]:
    """Raise unless the project's events reach `backend_url` with `token`. Return the handled actions it omits."""
    url = _build_webhook_url(backend_url)
    if not (webhook := _find_webhook(list_webhooks(label_studio, project_id), url)):
        cause = "is missing"
    elif not webhook["is_active"]:
        cause = "is inactive"
    elif webhook["url"] != url:
        cause = f"points to {webhook['url']} instead of {url}"
    elif webhook["headers"].get(WEBHOOK_HEADER) != token:
        cause = f"lacks the current {WEBHOOK_HEADER}"
    elif not webhook["send_payload"]:
        cause = "sends no payload"
    else:
        sent_actions = _HANDLED_ACTIONS if webhook["send_for_all_actions"] else webhook["actions"]
        return [action for action in _HANDLED_ACTIONS if action not in sent_actions]
    raise UpstreamError(f"The webhook {cause}. Run `clickmask connect {project_id}`.")


def _build_webhook_url(backend_url: str) -> str:
    return f"{backend_url.rstrip('/')}/webhook"


def _find_webhook(webhooks: list[dict[str, Any]], url: str) -> dict[str, Any] | None:
    """Prefer a webhook with a token to the one that Label Studio creates with each connection."""
    with_token = [webhook for webhook in webhooks if WEBHOOK_HEADER in webhook["headers"]]
    with_url = [webhook for webhook in webhooks if webhook["url"] == url]
    return next(iter(with_token + with_url), None)
