"""`clickmask prelabel`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from clickmask.cli.output import AsJson, Project
from clickmask.cli.train import Report, Seed, describe_run, is_judged, train_and_follow
from clickmask.errors import InputError
from clickmask.prelabeling.options import Mode, Style
from clickmask.settings import load_settings
from clickmask.training.options import MAX_STEPS, Kind, TrainingOptions


def prelabel(
    project: Project,
    train: Annotated[bool, typer.Option("--train", help="First train the project's own model.")] = False,
    mode: Annotated[
        Mode | None,
        typer.Option(
            help="A region for each object, or each label, or both.", show_default="as last time, or instance"
        ),
    ] = None,
    stuff: Annotated[
        list[str] | None, typer.Option(metavar="LABEL", help="Panoptic: one region for this label. Repeat it for more.")
    ] = None,
    off: Annotated[
        bool, typer.Option("--off", help="Make no more, and take those written out of the label stream.")
    ] = False,
    steps: Annotated[int | None, typer.Option(min=1, max=MAX_STEPS, show_default="800 to 3000")] = None,
    seed: Seed = 0,
    report: Report = Path("clickmask-train.html"),
    as_json: AsJson = False,
) -> None:
    """Draw the objects of all tasks that have no annotation, and of new ones from now on.

    It is safe to run again: it only writes what is missing or out of date.
    """
    from clickmask.cli.backend import Backend

    if bool(stuff) != (mode is Mode.PANOPTIC):
        raise InputError("--mode panoptic and --stuff LABEL go together.")
    if (off and (train or mode)) or (not train and (steps or seed)):
        raise InputError("--off stands alone, and --steps and --seed need --train.")
    backend, path = Backend(load_settings()), f"/projects/{project}/prelabels"
    if off:
        backend.call("DELETE", path)
        print(json.dumps({"is_on": False}) if as_json else f"Project {project} gets no more pre-labels.")
        return

    wanted = {"style": mode and Style(mode=mode, stuff=tuple(stuff or ())).model_dump()}
    run = None
    if train:
        backend.call("POST", f"{path}/check", wanted)
        run = train_and_follow(backend, project, TrainingOptions(kind=Kind.PRELABELS, steps=steps, seed=seed), report)
        if not as_json or not is_judged(run):
            print(json.dumps({"run": run}) if as_json else describe_run(run, report))
        if not is_judged(run):
            raise typer.Exit(1)
    try:
        found = backend.follow_bulk(f"{path}/{backend.call('POST', path, wanted)['campaign']}", "Pre-labeling")
    except KeyboardInterrupt:
        typer.echo(f"The workers go on. To switch pre-labels off: clickmask prelabel {project} --off", err=True)
        raise
    if as_json:
        print(json.dumps(found | {"run": run}))
    else:
        print(f"Wrote pre-labels for {found['written']} tasks; {found['done'] - found['written']} needed none.")
        if found["failed"]:
            print(f"{found['failed']} failed. `clickmask doctor` shows why.")
        if found["dropped"]:
            print(f"{found['dropped']} were left, because pre-labels were switched off or started again meanwhile.")
    raise typer.Exit(bool(found["failed"] or found["dropped"]))
