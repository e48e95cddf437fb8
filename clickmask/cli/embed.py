"""`clickmask embed`."""

import json

import typer

from clickmask.cli.output import AsJson, Project
from clickmask.settings import load_settings


def embed(project: Project, as_json: AsJson = False) -> None:
    """Embed a project's unlabeled images now, as far as the cache's budget goes."""
    from clickmask.cli.backend import Backend

    backend, path = Backend(load_settings()), f"/projects/{project}/embed"
    found = backend.call("POST", path, {})
    found = backend.follow_bulk(f"{path}/{found['campaign']}", "Embedding")
    if as_json:
        print(json.dumps(found))
    else:
        print(f"{found['done']} of {found['total']} images are embedded.")
        if found["failed"]:
            print(f"{found['failed']} failed. `clickmask doctor` shows why.")
        if found["no_room"] or found["is_limited"]:
            print("There is no room for more. Raise CLICKMASK_REDIS_CACHE_MB, and Redis's maxmemory if it has one.")
    raise typer.Exit(bool(found["failed"]))
