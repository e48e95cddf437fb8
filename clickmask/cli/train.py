"""`clickmask train`."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clickmask.cli.local import writing
from clickmask.cli.output import AsJson, Project, progress_bar
from clickmask.errors import InputError
from clickmask.settings import load_settings
from clickmask.training.options import DEFAULT_RECIPE, MAX_STEPS, RecipeName, TrainingOptions

if TYPE_CHECKING:
    from clickmask.cli.backend import Backend

Seed = Annotated[int, typer.Option(min=0, max=2**32)]
Report = Annotated[Path, typer.Option(dir_okay=False, help="The page to write about the run.")]


def train(
    project: Project,
    recipe: Annotated[RecipeName, typer.Option(help="How clicks are simulated.")] = DEFAULT_RECIPE,
    steps: Annotated[int | None, typer.Option(min=1, max=MAX_STEPS, show_default="by the images")] = None,
    seed: Seed = 0,
    cancel: Annotated[bool, typer.Option("--cancel", help="Stop the run in progress.")] = False,
    report: Report = Path("clickmask-train.html"),
    as_json: AsJson = False,
) -> None:
    """Fine-tune on a project's accepted annotations. The result is served only if it is better.

    If the project is training already, this follows that run.
    """
    from clickmask.cli.backend import Backend

    backend, runs = Backend(load_settings()), f"/projects/{project}/runs"
    if cancel:
        run = backend.call("DELETE", f"{runs}/active")
        run = _follow(backend, f"{runs}/{run['id']}")
    else:
        run = train_and_follow(backend, project, TrainingOptions(recipe=recipe, steps=steps, seed=seed), report)
    print(json.dumps(run) if as_json else run["message"] if cancel else describe_run(run, report))
    raise typer.Exit(not cancel and not is_judged(run))


def train_and_follow(backend: Backend, project: int, options: TrainingOptions, report: Path) -> Any:
    """Waits its turn if the project is training its other model."""
    runs, run = f"/projects/{project}/runs", None
    try:
        while not run or run["options"]["kind"] != options.kind:
            run = _follow(backend, f"{runs}/{backend.call('POST', runs, options.model_dump())['id']}")
    except KeyboardInterrupt:
        typer.echo(f"The run goes on. To stop it: clickmask train {project} --cancel", err=True)
        raise
    if run["has_report"]:
        try:
            with writing(report):
                report.write_bytes(backend.download(f"{runs}/{run['id']}/report"))
        except InputError as error:  # The run is what counts, and the backend keeps its report.
            typer.echo(f"{error}. Save it with `clickmask models report`.", err=True)
    return run


def is_judged(run: Any) -> bool:
    return run["state"] not in ("failed", "cancelled")


def describe_run(run: Any, report: Path) -> str:
    return str(run["message"]) + (f"\nReport: {report}" if run["has_report"] and report.exists() else "")


def _follow(backend: Backend, path: str) -> Any:
    with progress_bar() as bar:
        stages: dict[str, Any] = {}
        while (run := backend.call("GET", path))["state"] in ("queued", "running"):
            if run["stage"] not in stages:
                for done in stages.values():
                    bar.update(done, completed=1)
                stages[run["stage"]] = bar.add_task(run["stage"], total=1)
            bar.update(stages[run["stage"]], completed=run["progress"])
            time.sleep(0.3)
        for done in stages.values() if is_judged(run) else ():
            bar.update(done, completed=1)
    return run
