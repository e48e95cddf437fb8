"""A project's model versions, of either kind."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field
from redis import RedisError

from clickmask.store.runs import Run
from clickmask.store.versions import BASE, Version
from clickmask_backend.patience import Patience
from clickmask_backend.routes.lookups import PREFIX, EmptyBody, ItsVersions, Project, TheService, body, runs_of

_RUNS_LISTED = 10

router = APIRouter(prefix=f"{PREFIX}/models")


class Pin(BaseModel):
    version: Annotated[int, Field(ge=BASE)] | None  # None lifts the pin.


class Overview(BaseModel):
    in_service: str
    number_in_service: int
    is_pinned: bool
    versions: list[Version]
    runs: list[Run]


@router.get("")
def overview(service: TheService, project: Project, versions: ItsVersions) -> Overview:
    """Also the response to a committed change, so it must not fail without Redis: a retry would repeat the change."""
    runs, kind = runs_of(service, project), versions.kind
    state, active = versions.state(), None
    with suppress(RedisError):
        active = runs.active()
    return Overview(
        in_service=service.served.name(project.key, kind),
        number_in_service=state.in_service,
        is_pinned=state.is_pinned,
        versions=versions.readable(),
        runs=[*([active] if active and active.options.kind is kind else []), *runs.finished(_RUNS_LISTED, kind)],
    )


@router.post("/pin")
def pin(wanted: Annotated[Pin, body(Pin)], service: TheService, project: Project, versions: ItsVersions) -> Overview:
    if wanted.version is None:
        versions.unpin()
    else:
        if wanted.version != BASE:
            versions.get(wanted.version).check_fits(service.loader.wait(Patience(service.stopping)).digest)
        versions.pin(wanted.version)
    return overview(service, project, versions)


@router.post("/rollback")
def roll_back(_: EmptyBody, service: TheService, project: Project, versions: ItsVersions) -> Overview:
    versions.roll_back()
    return overview(service, project, versions)


@router.get("/{version}")
def show(version: int, versions: ItsVersions) -> Version:
    return versions.get(version)


@router.get("/{version}/weights")
def weights(version: int, versions: ItsVersions) -> Response:
    return Response(versions.weights(versions.get(version)), media_type="application/octet-stream")


@router.delete("/{version}")
def delete(version: int, service: TheService, project: Project, versions: ItsVersions) -> Overview:
    versions.delete(version)
    return overview(service, project, versions)
