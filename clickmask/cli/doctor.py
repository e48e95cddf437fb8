"""`clickmask doctor`."""

import json
from typing import Annotated

import typer

from clickmask.cli.output import AsJson


def doctor(
    project: Annotated[int | None, typer.Argument(help="Its number.", show_default="the connected ones")] = None,
    as_json: AsJson = False,
) -> None:
    """Check everything between a click and its mask, and say how to mend what fails."""
    from clickmask.cli.checkup import Checkup

    findings = []
    for finding in Checkup().run(project):
        findings.append(finding)
        if not as_json:
            colour = {"ok": "green", "note": "yellow", "failed": "red"}[finding.state]
            typer.echo(f"{typer.style(f'{finding.state:<7}', colour)}{finding.check}: {finding.detail}")
    if as_json:
        print(json.dumps([finding._asdict() for finding in findings], indent=2))
    raise typer.Exit(any(finding.state == "failed" for finding in findings))
