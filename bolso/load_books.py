"""`bolso load books`."""

from typing import TYPE_CHECKING, Annotated

import typer

from bolso.reporting import AsJson, report, say, show_table

if TYPE_CHECKING:
    from loadtests.books_jobs import BooksReport


def books(
    credits_: Annotated[
        int, typer.Option("--credits", min=5, max=1_000_000, help="In the funding file.")
    ] = 100_000,
    events: Annotated[int, typer.Option(min=1, help="In the day to close.")] = 1_000_000,
    days: Annotated[int, typer.Option(min=1, max=3_000, help="Small days before it.")] = 60,
    workers: Annotated[int, typer.Option(min=0, max=16, help="0 is plain PostgreSQL.")] = 2,
    loaded: Annotated[bool, typer.Option(help="Run each job under purchases too.")] = True,
    as_json: AsJson = False,
) -> None:
    """Time funding, closing, verifying and a merchant's balance, on a cluster that it starts."""
    from loadtests.books_jobs import measure_books

    report(measure_books(credits_, events, days, workers, loaded, say), as_json, _show)


def _show(result: "BooksReport") -> None:
    show_table(
        ["Job", "Size", "Seconds", "A second", "Largest process, MB"],
        (
            (j.name, f"{j.size:,}", str(j.seconds), f"{j.size / j.seconds:,.0f}", str(j.megabytes))
            for j in result.jobs
        ),
    )
    for days, milliseconds in result.balance_ms.items():
        print(f"A merchant's balance takes {milliseconds} ms at closed day {days}.")
    if result.purchases:
        show_table(
            [f"{result.purchases_per_second:,} purchases a second, during", "p50 ms", "p99 ms"],
            ((job, f"{p.p50_ms:.0f}", f"{p.p99_ms:.0f}") for job, p in result.purchases.items()),
        )
