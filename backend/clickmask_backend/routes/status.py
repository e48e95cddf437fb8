"""The routes for operators."""

from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from clickmask.store.deployment import Deployment, get_deployment
from clickmask.store.status import Status
from clickmask_backend.metrics import Metrics
from clickmask_backend.oversight import Oversight
from clickmask_backend.routes.lookups import TheService
from clickmask_backend.wire import json_response

router = APIRouter()
_templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)


@router.get("/")
def page(service: TheService) -> HTMLResponse:
    return HTMLResponse(_templates.get_template("status.html").render(vars(Oversight.of(service))))


@router.get("/status")
def status(service: TheService) -> Status:
    return service.status()


@router.get("/deployment")
def identify_deployment(service: TheService) -> Deployment:
    return get_deployment(service.redis)


@router.get("/metrics")
def metrics(service: TheService) -> Response:
    return Response(Metrics(Oversight.of(service)).render(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/ready")
def ready(service: TheService, only: Literal["model"] | None = None) -> Response:
    """A load balancer should ask for `only` the model: without Redis, every backend still serves warm clicks."""
    if problem := service.loader.problem if only else " ".join(service.status().problems):
        return json_response({"detail": problem}, 503)  # Not raised: that would log every probe.
    return json_response({"status": "READY"})
