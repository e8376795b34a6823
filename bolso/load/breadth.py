"""`bolso load breadth`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bolso.reporting import AsJson, progress, report, say, show_table

if TYPE_CHECKING:
    from loadtests.benchmarks.breadth.ledger import Figure
    from loadtests.benchmarks.breadth.run import BreadthReport

Choice = Annotated[
    list[str] | None,
    typer.Option(metavar="ROWS", help="A group, or a part of a row's name. Repeat it for more."),
]


def breadth(
    folder: Annotated[
        Path | None, typer.Option("--dir", help="Keep the two ledgers there, for later runs.")
    ] = None,
    wallets: Annotated[
        int, typer.Option(min=100, max=1_000_000, help="In the large ledger.")
    ] = 1_000_000,
    events: Annotated[
        int, typer.Option(min=1, max=100_000_000, help="In the large ledger.")
    ] = 10_000_000,
    months: Annotated[int, typer.Option(min=1, max=60, help="The length of its history.")] = 13,
    workers: Annotated[int, typer.Option(min=0, max=16, help="0 is plain PostgreSQL.")] = 2,
    only: Choice = None,
    skip: Choice = None,
    duration: Annotated[
        int, typer.Option(min=1, max=600, help="Seconds for each run of purchases.")
    ] = 5,
    as_list: Annotated[bool, typer.Option("--list", help="Only name the rows.")] = False,
    as_json: AsJson = False,
) -> None:
    """Time every endpoint and command, on a small and a large ledger that it builds."""
    from loadtests.benchmarks.breadth.population import Size
    from loadtests.benchmarks.breadth.run import choose, measure_breadth
    from loadtests.harness.errors import BenchmarkError

    cases = choose(only or [], skip or [], workers)
    if as_list:
        rows = [(name, case.group) for case in cases for name in case.rows]
        listed = [{"name": name, "group": group} for name, group in rows]
        return report(listed, as_json, lambda _: show_table(["Row", "Group"], rows))
    with progress() as show:
        size = Size(wallets, events, months)
        result = measure_breadth(folder, size, workers, cases, duration, show, say)
    report(result, as_json, _show)
    if result.failures:
        raise BenchmarkError("\n  ".join(["Some rows failed.", *result.failures]))


def _figure(figure: "Figure | None") -> str:
    if not figure:
        return "failed"
    if figure.unit == "ms" and figure.value >= 1000:
        return f"{figure.value / 1000:,.1f} s"
    return f"{figure.value:,.{int(figure.value < 100)}f} {figure.unit}"


def _show(result: "BreadthReport") -> None:
    for name, size in (("Small", result.small), ("Large", result.large)):
        months = f"{size.months} month{'s' * (size.months > 1)}"
        print(f"{name}: {size.wallets:,} wallets, and {size.events:,} events over {months}.")
    show_table(
        ["Row", "Small", "Large", "Ratio", "Work on the large", "Its ratio", "MB"],
        (
            [
                *(row.name, _figure(row.small), _figure(row.large), f"{row.ratio or ''}"),
                f"{row.large.work:,}" if row.large and row.large.work else "",
                f"{row.work_ratio or ''}",
                f"{(row.large and row.large.megabytes) or ''}",
            ]
            for row in result.rows
        ),
    )
