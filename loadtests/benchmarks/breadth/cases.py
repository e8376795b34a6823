"""A case measures one or more rows of the report."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from loadtests.benchmarks.breadth.inputs import Inputs
from loadtests.benchmarks.breadth.ledger import Figure, RunningLedger


class Case(NamedTuple):
    """Its rows share their set-up, so they run together. Any other case can run after it."""

    group: str
    # A row's name starts with an endpoint or a command. Words after a comma tell rows apart.
    rows: tuple[str, ...]
    measure: Callable[[RunningLedger], Iterable[Figure]]
    needs_citus: bool = False


def command_case(
    row: str,
    *arguments: str,
    group: str = "commands",
    work: Callable[[RunningLedger, Any], int] | None = None,
    needs_citus: bool = False,
) -> Case:
    """Times the command that the row names. A `{name}` in an argument is filled from `Inputs`.

    `work` counts what the command did. With `--json`, it also gets the command's result.
    """

    def measure(ledger: RunningLedger) -> Iterator[Figure]:
        command, inputs = row.partition(",")[0].split()[1:], Inputs(ledger)
        figure, output = ledger.bolso(*command, *(word.format_map(inputs) for word in arguments))
        if work:
            figure.work = work(ledger, json.loads(output) if "--json" in arguments else None)
        yield figure

    return Case(group, (row,), measure, needs_citus)
