"""`clickmask models`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clickmask.cli.local import writing
from clickmask.cli.output import AsJson, Project, print_table
from clickmask.errors import InputError
from clickmask.evaluation.noc import format_noc_name
from clickmask.settings import load_settings
from clickmask.training.options import Kind

if TYPE_CHECKING:
    from clickmask.cli.backend import Backend

app = typer.Typer(help="A project's model versions and training runs.", no_args_is_help=True)

_COLUMNS = ("Version", "Created (UTC)", "Base model", "Images", "Held-out figure")

Number = Annotated[int, typer.Argument(min=0, help="The version's number. 0 is the base model.")]
Prelabels = Annotated[bool, typer.Option("--prelabels", help="The pre-labeler's, not those for clicks.")]


@app.command("list")
def list_versions(project: Project, prelabels: Prelabels = False, as_json: AsJson = False) -> None:
    """List the versions and the latest runs."""
    overview = _call("GET", project, prelabels)
    if as_json:
        print(json.dumps(overview))
        return
    _say_what_is_served(overview)
    if overview["versions"]:
        print_table("Versions", _COLUMNS, list(map(_row, overview["versions"])))
    if overview["runs"]:
        rows = [[run["id"], run["state"], run["message"] or run["stage"]] for run in overview["runs"]]
        print_table("Runs", ["Run", "State", ""], rows)


@app.command()
def show(project: Project, version: Number, prelabels: Prelabels = False, as_json: AsJson = False) -> None:
    """Show what a version was made from, and its figures."""
    found = _call("GET", project, prelabels, f"/{version}")
    if as_json:
        print(json.dumps(found))
        return
    facts = dict(zip(_COLUMNS, _row(found), strict=True))
    facts |= {
        "Why it passed": found["figures"]["reason"],
        "Run": found["run"],
        "Options": ", ".join(f"{name} {value}" for name, value in found["options"].items()),
        "Labels": ", ".join(found["labels"]),
        "Tasks trained on": ", ".join(map(str, found["trained_on"])),
        "Tasks held out": ", ".join(map(str, found["held_out"])),
    }
    for name, value in facts.items():
        print(f"{name:<18}{value}")


@app.command()
def pin(project: Project, version: Number, prelabels: Prelabels = False) -> None:
    """Serve this version until it is unpinned. Better ones are stored, but not served."""
    _say_what_is_served(_call("POST", project, prelabels, "/pin", {"version": version}))


@app.command()
def unpin(project: Project, prelabels: Prelabels = False) -> None:
    """Let the next better version take over."""
    _say_what_is_served(_call("POST", project, prelabels, "/pin", {"version": None}))


@app.command()
def rollback(project: Project, prelabels: Prelabels = False) -> None:
    """Serve what was served before."""
    _say_what_is_served(_call("POST", project, prelabels, "/rollback", {}))


@app.command()
def delete(project: Project, version: Number, prelabels: Prelabels = False) -> None:
    """Delete a version that is not in service."""
    _call("DELETE", project, prelabels, f"/{version}")
    print(f"Deleted version {version}.")


@app.command()
def report(
    project: Project,
    run: Annotated[str | None, typer.Argument(show_default="the latest")] = None,
    out: Annotated[Path, typer.Option(dir_okay=False)] = Path("clickmask-train.html"),
    prelabels: Prelabels = False,
) -> None:
    """Save a run's report."""
    runs = _call("GET", project, prelabels)["runs"]
    over = (it["id"] for it in runs if it["has_report"])
    if not (run := run or next(over, None)):
        raise InputError("The project has no finished run.")
    with writing(out):
        out.write_bytes(_backend().download(f"/projects/{project}/runs/{run}/report"))
    print(f"Report: {out}")


def _call(method: str, project: int, prelabels: bool, path: str = "", body: object = None) -> Any:
    return _backend().call(
        method, f"/projects/{project}/models{path}?kind={Kind.PRELABELS if prelabels else Kind.CLICKS}", body
    )


def _backend() -> Backend:
    from clickmask.cli.backend import Backend

    return Backend(load_settings())


def _say_what_is_served(overview: dict[str, Any]) -> None:
    print(f"In service: {overview['in_service']}{' (pinned)' if overview['is_pinned'] else ''}")


def _row(version: dict[str, Any]) -> list[str]:
    if version["habits"]:
        name, key = "F1", "f1"
    else:
        name, key = format_noc_name(85, len(version["figures"]["after"]["iou_per_click"])), "noc_85"
    before, after = (version["figures"][when][key] for when in ("before", "after"))
    created, images = version["created"][:16].replace("T", " "), len(version["trained_on"])
    return [
        str(version["number"]),
        created,
        version["base_model"],
        str(images),
        f"{name} {before:.2f} to {after:.2f}",
    ]
