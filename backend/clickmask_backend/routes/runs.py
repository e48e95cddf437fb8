"""A project's training runs."""

from typing import Annotated

from cachetools.func import ttl_cache
from fastapi import APIRouter, HTTPException
from fastapi.responses import HTMLResponse

from clickmask.errors import InputError
from clickmask.store.runs import Run, Runs
from clickmask.training.options import TrainingOptions
from clickmask_backend.routes.lookups import PREFIX, Id, ItsRuns, Project, TheService, body, runs_of
from clickmask_backend.service import Service

_RECALL_SECONDS = 60

router = APIRouter(prefix=f"{PREFIX}/runs")


@router.post("")
def start(options: Annotated[TrainingOptions, body(TrainingOptions)], project: Project, runs: ItsRuns) -> Run:
    return runs.start(
        Run(project=project.key, options=options, annotated_tasks=project.num_tasks_with_annotations or 0)
    )


@router.delete("/active")
def cancel(runs: ItsRuns) -> Run:
    if not (run := runs.active()):
        raise InputError("The project is not training.")
    runs.cancel(run)
    return run


@router.get("/{run_id}")
def follow(service: TheService, number: int, run_id: Id) -> Run:
    if not (run := _recalled_runs(service, number, run_id).get(run_id)):
        raise HTTPException(404, f"There is no run {run_id}. If its worker died, start it again.")
    return run


@router.get("/{run_id}/report")
def report(runs: ItsRuns, run_id: Id) -> HTMLResponse:
    if not (file := runs.report_file(run_id)).is_file():
        raise HTTPException(404, f"Run {run_id} has no report.")
    return HTMLResponse(file.read_bytes())


@ttl_cache(ttl=_RECALL_SECONDS)
def _recalled_runs(service: Service, number: int, run_id: str) -> Runs:
    """A run is polled several times a second, and Label Studio need not be."""
    return runs_of(service, service.label_studio.project_info(number))
