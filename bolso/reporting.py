"""What the commands that report share."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, TypeVar

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan, and change nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Don't ask before the change.")]

PROGRESS_SECONDS = 5

Result = TypeVar("Result")


def say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)


@contextmanager
def progress() -> Iterator[Callable[[str, int, int], None]]:
    """Takes what is being done, and how much of how much. In a pipe, a line every few seconds."""
    from rich.console import Console
    from rich.progress import Progress

    console, said_at = Console(stderr=True), time.monotonic()
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Working", total=None)

        def show(doing: str, done: int, total: int) -> None:
            nonlocal said_at
            bar.update(task, description=doing, completed=done, total=total)
            if bar.disable and time.monotonic() - said_at > PROGRESS_SECONDS:
                said_at = time.monotonic()
                say(f"{doing}: {done / max(total, 1):.0%}")

        yield show


def confirm() -> None:
    if not sys.stdin.isatty():
        sys.exit("bolso: Nothing was changed. To go ahead without a terminal, add --yes.")
    typer.confirm("Go ahead?", abort=True, err=True)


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
