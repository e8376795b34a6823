"""`bolso load faults` and `bolso load overload`."""

import time
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bolso.reporting import AsJson, report, say, show_table
from loadtests.scenarios import OUT

if TYPE_CHECKING:
    from loadtests.benchmarks.overload import Round
    from loadtests.faults.verdict import Verdict

commands = typer.Typer()


class Sink(StrEnum):
    WEBHOOK = "webhook"
    KAFKA = "kafka"


@commands.command()
def faults(
    operations: Annotated[int, typer.Option(min=1, max=5_000_000, help="At least.")] = 10_000,
    count: Annotated[int, typer.Option("--faults", min=0, max=10_000)] = 14,
    seed: Annotated[int, typer.Option(help="Picks the stories and the faults.")] = 1,
    rate: Annotated[float, typer.Option(min=1, max=10_000, help="Operations a second.")] = 150,
    wallets: Annotated[int, typer.Option(min=1, max=100_000, help="At the start.")] = 200,
    apis: Annotated[int, typer.Option(min=2, max=16, help="API processes.")] = 3,
    sink: Annotated[Sink, typer.Option(help="Kafka costs far less processor time.")] = Sink.WEBHOOK,
    only: Annotated[
        list[str] | None, typer.Option(help="Faults with this in their name, such as freeze.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A new folder for history and logs.")] = None,
    check: Annotated[Path | None, typer.Option(help="Only check this folder's history.")] = None,
    as_json: AsJson = False,
) -> None:
    """Start a local cluster, break it under load, and check what its clients were told."""
    from loadtests.faults.campaign import Campaign, Plan
    from loadtests.faults.verdict import judge

    folder = check or out or OUT / time.strftime("faults-%Y%m%d-%H%M%S")
    if not check:
        plan = Plan(seed, operations, count, rate, wallets, apis, sink, only or [])
        Campaign(plan, folder, say).run()
        say(f"Checking the history in {folder}.")
    verdict = judge(folder)
    report(verdict, as_json, _show_verdict)
    if verdict.broken:
        raise typer.Exit(1)


@commands.command()
def overload(
    factor: Annotated[float, typer.Option(min=1, max=10, help="Times the peak rate.")] = 3,
    duration: Annotated[int, typer.Option(min=1, max=600, help="Seconds for each run.")] = 10,
    rounds: Annotated[int, typer.Option(min=1, max=100)] = 3,
    as_json: AsJson = False,
) -> None:
    """Find the API's peak rate, offer it several times that, and check the books."""
    from loadtests.benchmarks.overload import measure_overload

    report(measure_overload(factor, duration, rounds, say), as_json, _show_rounds)


def _show_rounds(rounds: list["Round"]) -> None:
    rows = {
        "Peak, a second": "{0.peak:,}",
        "Offered": "{0.offered:,}",
        "Approved": "{0.approved:,}",
        "Share of the peak": "{0.share_of_peak:.0%}",
        "Refused": "{0.refused:,}",
        "Not sent, or lost": "{0.unsent:,}",
        "An approval, p50 and p99 in ms": "{0.approval_ms[0]:,} / {0.approval_ms[1]:,}",
        "A refusal": "{0.refusal_ms[0]:,} / {0.refusal_ms[1]:,}",
    }
    show_table(
        ["Round", *(str(number + 1) for number in range(len(rounds)))],
        ([name, *map(cell.format, rounds)] for name, cell in rows.items()),
    )


def _show_verdict(verdict: "Verdict") -> None:
    from loadtests.faults.findings import Promise

    seen = verdict.availability
    figures = {
        "Operations": sum(verdict.operations.values()),
        "Tries": sum(verdict.tries.values()),
        "Events, all checked": verdict.events,
        "Deliveries that were repeats": verdict.repeated_deliveries,
        **{f"Faults: {kind}": count for kind, count in verdict.faults.items()},
        **{f"Hits: {kind}": count for kind, count in verdict.hits.items()},
        "Tries on healthy nodes while another was down": seen.spared,
        "Of those, failed": seen.spared_failed,
        "Answers with 503": seen.refusals,
        "The slowest of those, in seconds": seen.slowest_refusal_seconds,
        "The slowest recovery, in seconds": seen.slowest_recovery_seconds,
    }
    title = f"Seed {verdict.seed}, {verdict.seconds:,} seconds"
    show_table([title, ""], ((name, f"{figure:,}") for name, figure in figures.items()))
    broken = {promise: f"{breaches.count:,} times" for promise, breaches in verdict.broken.items()}
    show_table(
        ["Promise", "Broken"], ((promise, broken.get(promise, "never")) for promise in Promise)
    )
    for breaches in verdict.broken.values():
        print(*breaches.examples, sep="\n")
    for skipped in verdict.skipped:
        print(f"SKIPPED: {skipped}.")
