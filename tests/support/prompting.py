"""Sends the editor's requests for one task, and mocks its drafts in Label Studio's API."""

import itertools
import json
from datetime import UTC, datetime

from tests.support.requests import CONFIG, brush, predict

_task_ids = itertools.count(100)


def accepted(mask, *prompts, **fields):
    meta = {"format": 1, "prompts": [{"id": prompt["id"]} for prompt in prompts]}
    return brush("accepted", mask, origin="prediction", meta=meta) | fields


def prompt_ids(region):
    return [prompt["id"] for prompt in region["meta"]["prompts"]]


class TaskSession:
    def __init__(self, backend, site, url="/data/upload/1/scene.png"):
        self.task_id = next(_task_ids)
        self.url = url
        self.waited = False
        self._backend, self._site = backend, site

    def __call__(self, context, draft=None, saved=None, user="ann", config=CONFIG, is_draft_new=False, **fields):
        """Return the response's entries. `draft` comes with the request, and `saved` are the drafts in the API."""
        path, request_count = f"/api/tasks/{self.task_id}/drafts", len(self._site.requests)
        self._site.serve(path, lambda _: (200, [{"result": it} for it in saved], {}) if saved else (404, b"", {}))
        updated_at = datetime(2100, 1, 1, tzinfo=UTC).isoformat() if is_draft_new else None
        drafts = [] if draft is None else [{"user": user, "result": draft, "updated_at": updated_at}]
        entries = self._backend.regions(predict(self.url, context, config, id=self.task_id, drafts=drafts, **fields))
        self.waited = any(request.path == path for request in self._site.requests[request_count:])
        return entries

    def advance_time(self, seconds):
        """Make the task's records in the journal `seconds` older."""
        redis = self._backend.redis
        for key in redis.scan_iter(f"clickmask:prompts:*:{self.task_id}:*"):
            for field, stored in redis.hgetall(key).items():
                record = json.loads(stored)
                record |= {name: record[name] - seconds for name in ("received_at", "answered_at")}
                redis.hset(key, field, json.dumps(record))

    def list_failures(self):
        return self._backend.list_failures(self.task_id)
