"""How commands show things. Users' text is never read as markup."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from rich.progress import Progress

Project = Annotated[int, typer.Argument(min=1, help="Its number in Label Studio.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def progress_bar() -> Progress:
    """On standard error, so that JSON can be piped."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    title = TextColumn("{task.description}", markup=False)
    return Progress(title, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), console=Console(stderr=True))


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(title=Text(title), title_justify="left", box=box.SIMPLE_HEAD)
    for name in header:
        table.add_column(Text(name), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    Console().print(table)
