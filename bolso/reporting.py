"""What the commands that report share."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, TypeVar

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

Result = TypeVar("Result")


def say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)


def report(result: Result, as_json: bool, show: Callable[[Result], None]) -> None:
    import msgspec

    if as_json:
        print(msgspec.json.encode(result).decode())
    else:
        show(result)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    figures = (Column(heading, justify="right") for heading in headings[1:])
    table = Table(headings[0], *figures, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    # In a pipe, nothing is cut to fit.
    Console(markup=False, width=None if sys.stdout.isatty() else 200).print(table)
