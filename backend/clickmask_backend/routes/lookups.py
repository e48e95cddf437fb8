"""What the routes of a project take as arguments."""

from typing import Annotated

from fastapi import Depends, Path, Request
from pydantic import BaseModel

from clickmask.labelstudio.messages import ProjectInfo
from clickmask.store.runs import Runs
from clickmask.store.versions import Versions
from clickmask.training.options import Kind
from clickmask_backend.service import Service
from clickmask_backend.wire import read_message

PREFIX = "/projects/{number}"

Id = Annotated[str, Path(pattern=r"^[0-9a-f-]{1,40}$")]


class Nothing(BaseModel):
    """An empty JSON body, which a web page cannot send unasked."""


def body(kind: type[BaseModel]) -> object:
    async def read(request: Request) -> BaseModel:
        return await read_message(request, kind)

    return Depends(read)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
EmptyBody = Annotated[Nothing, body(Nothing)]


def _project(service: TheService, number: int) -> ProjectInfo:
    return service.label_studio.project_info(number)


Project = Annotated[ProjectInfo, Depends(_project)]


def _versions(service: TheService, project: Project, kind: Kind = Kind.CLICKS) -> Versions:
    return Versions(service.settings.weights_dir, project.key, kind)


def runs_of(service: TheService, project: Project) -> Runs:
    return Runs(service.redis, service.settings.weights_dir, project.key)


ItsVersions = Annotated[Versions, Depends(_versions)]
ItsRuns = Annotated[Runs, Depends(runs_of)]
