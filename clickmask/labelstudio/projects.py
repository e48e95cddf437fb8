"""Lists Label Studio's projects, and their backends and webhooks."""

import itertools
from collections.abc import Iterator
from typing import Any

from clickmask.labelstudio.client import LabelStudio

BACKEND_TITLE = "clickmask"
WEBHOOK_HEADER = "X-Clickmask-Token"


def list_project_ids(label_studio: LabelStudio, page_size: int = 100) -> Iterator[int]:
    """Yield the ID of every project, in ascending order."""
    for page_number in itertools.count(1):
        query = {"page": page_number, "page_size": page_size, "ordering": "id", "include": "id"}
        page = label_studio.call("GET", "/api/projects/", params=query)
        yield from (project["id"] for project in page["results"])
        if not page["next"]:
            return


def list_webhooks(label_studio: LabelStudio, project_id: int) -> list[dict[str, Any]]:
    return list(label_studio.call("GET", "/api/webhooks/", params={"project": project_id}))


def backends_of(label_studio: LabelStudio, project: int) -> list[dict[str, Any]]:
    return list(label_studio.call("GET", "/api/ml/", params={"project": project}))


def our_backend(label_studio: LabelStudio, project: int, url: str | None = None) -> dict[str, Any] | None:
    """Known by its title, by `url`, or by the webhook that carries our token."""
    hooks = list_webhooks(label_studio, project)
    urls = {url, *(hook["url"].removesuffix("/webhook") for hook in hooks if WEBHOOK_HEADER in hook["headers"])}
    backends = backends_of(label_studio, project)
    return next((it for it in backends if it["title"] == BACKEND_TITLE or it["url"].rstrip("/") in urls), None)
