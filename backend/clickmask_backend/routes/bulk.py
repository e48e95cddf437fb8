"""Work on all of a project's tasks: embedding and pre-labeling."""

from typing import Annotated

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel

from clickmask.labelstudio.config import parse_config
from clickmask.prelabeling.options import Style
from clickmask.store.queues import BulkProgress, Jobs
from clickmask_backend.access import webhook_token
from clickmask_backend.patience import Patience
from clickmask_backend.prelabels import check_style
from clickmask_backend.routes.lookups import PREFIX, EmptyBody, Id, Nothing, Project, TheService, body

router = APIRouter(prefix=PREFIX)


class PrelabelRequest(BaseModel, extra="forbid"):
    style: Style | None = None  # None keeps the last one.


Wanted = Annotated[PrelabelRequest, body(PrelabelRequest)]


@router.get("/webhook-token")
def get_webhook_token(service: TheService, project: Project) -> dict[str, str]:
    """With it, an import starts such work."""
    return {"token": webhook_token(service.settings, project)}


@router.post("/embed")
def embed(_: EmptyBody, service: TheService, project: Project) -> BulkProgress:
    family = service.loader.wait(Patience(service.stopping)).segmenter.predictor.family
    return service.ahead.fill(project, family.stored_bytes)


@router.post("/prelabels")
def prelabel(wanted: Wanted, service: TheService, project: Project) -> BulkProgress:
    return service.prelabels.start(project, wanted.style)


@router.post("/prelabels/check")
def check_prelabels(wanted: Wanted, project: Project) -> Nothing:
    check_style(wanted.style or Style(), parse_config(project.label_config or ""))
    return Nothing()


@router.delete("/prelabels")
def stop_prelabeling(service: TheService, project: Project) -> Nothing:
    service.prelabels.stop(project)
    return Nothing()


@router.get("/embed/{campaign}")
@router.get("/prelabels/{campaign}")
def progress(service: TheService, campaign: Id) -> BulkProgress:
    if not (found := Jobs(service.redis).progress(campaign)):
        raise HTTPException(404, "Redis has lost this work. Start it again.")
    return found
