"""`clickmask connect`."""

from enum import StrEnum
from typing import Annotated

import typer

from clickmask.errors import ClickmaskError
from clickmask.settings import load_settings


class Output(StrEnum):
    BRUSH = "brush"
    BITMASK = "bitmask"
    POLYGON = "polygon"
    RECTANGLE = "rectangle"


def connect(
    project: Annotated[int | None, typer.Argument(help="Its number. Leave it out to create a project.")] = None,
    title: Annotated[str, typer.Option(help="A new project's title.")] = "clickmask",
    label: Annotated[list[str] | None, typer.Option(help="A new project's label. Repeat it for more.")] = None,
    output: Annotated[Output, typer.Option(help="What a new project's objects become.")] = Output.BRUSH,
    lazy_labels: Annotated[
        bool, typer.Option("--lazy-labels", help="Give a new project brushes for rough strokes, to train pre-labels.")
    ] = False,
    backend_url: Annotated[
        str | None,
        typer.Option(help="Where Label Studio reaches the backend.", show_default="as before, or CLICKMASK_URL"),
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Take over the project's present backend.")] = False,
) -> None:
    """Connect a Label Studio project to the running backend, or create one. Adds the controls that clicks need."""
    from clickmask.cli.config_plan import apply_config, plan_config
    from clickmask.cli.connection_plan import apply_connection, plan_connection
    from clickmask.labelstudio.client import LabelStudio
    from clickmask.labelstudio.config import Shape

    settings = load_settings()
    label_studio = LabelStudio(settings)

    # Validation: no request in this block changes anything.
    found = None if project is None else label_studio.project(project)
    config = plan_config(label_studio, found, label or [], Shape(output), lazy=lazy_labels)
    plan = plan_connection(settings, label_studio, project, backend_url, replace=replace)

    if found is None:
        found = label_studio.call("POST", "/api/projects/", json={"title": title, "label_config": config})
    try:
        apply_connection(settings, label_studio, found["id"], plan)
    except ClickmaskError:
        if project is None:  # Running the command again must not leave a second one.
            label_studio.call("DELETE", f"/api/projects/{found['id']}/")
        raise
    for note in (*apply_config(label_studio, found, config), *plan.notes):
        print(note)
    print(f"Connected project {found['id']}: {settings.label_studio_url}/projects/{found['id']}/data")
