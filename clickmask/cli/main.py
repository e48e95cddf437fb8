"""The `clickmask` command."""

import sys

import typer

from clickmask.cli import connect, doctor, embed, evaluate, health, models, prelabel, roles, segment, train
from clickmask.errors import ClickmaskError, SettingsError
from clickmask.logs import start_logging

app = typer.Typer(
    help="Click an object in Label Studio, get its mask.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    roles.up,
    roles.serve,
    roles.worker,
    connect.connect,
    doctor.doctor,
    health.health,
    embed.embed,
    train.train,
    prelabel.prelabel,
    segment.segment,
):
    app.command()(command)
app.command("eval")(evaluate.evaluate)
app.add_typer(models.app, name="models")


def main() -> None:
    start_logging()
    try:
        app(prog_name="clickmask")
    except ClickmaskError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(roles.BAD_SETTINGS if isinstance(error, SettingsError) else 1)
