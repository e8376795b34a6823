"""The options, prompts and output that many commands share."""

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
# The most findings that a command prints. `--json` has them all.
MAX_PRINTED = 100

Result = TypeVar("Result")


def say(message: str) -> None:
    """Prints to stderr, so that stdout holds only the result."""
    print(message, file=sys.stderr, flush=True)


def announce(message: str, as_json: bool) -> None:
    """Prints a plan or a step. With `--json` it goes to stderr, so that stdout is valid JSON."""
    print(message, file=sys.stderr if as_json else sys.stdout, flush=True)


@contextmanager
def progress() -> Iterator[Callable[[str, int, int], None]]:
    """Yields `show(activity, done, total)`. It draws a bar, or in a pipe prints a few lines."""
    from rich.console import Console
    from rich.progress import Progress

    console, printed_at = Console(stderr=True), time.monotonic()
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Working", total=None)

        def show(activity: str, done: int, total: int) -> None:
            nonlocal printed_at
            bar.update(task, description=activity, completed=done, total=total)
            if bar.disable and time.monotonic() - printed_at > PROGRESS_SECONDS:
                printed_at = time.monotonic()
                say(f"{activity}: {done / max(total, 1):.0%}")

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
