"""The benchmarks' results, for people."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

from loadtests.compare import BEHIND_MS, Comparison
from loadtests.memory import MemoryReport
from loadtests.reads import ReadsReport
from loadtests.scenarios import Scenario


def show_comparison(result: Comparison) -> None:
    print(
        f"{result.engine}, {result.wallets:,} wallets, {result.connections} connections, "
        f"runs of {result.seconds} s"
    )
    rows = []
    for scenario, rates in result.rates.items():
        name, ratio = str(scenario), f"{rates.ratio:.2f} of even"
        if scenario == Scenario.PGLEDGER:
            name = f"pgledger, {result.pgledger_clients} clients"
            ratio = f"even is {rates.ratio:.2f}x this"
        rows.append([name, f"{rates.median:,.0f}", ratio, " ".join(f"{r:,}" for r in rates.runs)])
    _show_table(["Scenario", "Median a second", "Ratio", "Runs"], rows)
    for scenario, reason in result.skipped.items():
        print(f"Skipped {scenario}: {reason}.")
    if latency := result.latency:
        each = ", ".join(f"{run.latency.p99_ms:.1f}" for run in latency.runs)
        print(
            f"At {latency.per_second:,.0f} a second ({latency.ratio:.2f} of even): "
            f"p50 {latency.p50_ms:.1f} ms, p99 {latency.p99_ms:.1f} ms (runs: {each})."
        )
        lag = max(run.generator_lag.p99_ms for run in latency.runs)
        if latency.generator_fell_behind:
            print(
                f"The generator fell behind: its own p99 delay reached {lag:.1f} ms, over "
                f"{BEHIND_MS} ms. The latencies include that."
            )
        else:
            print(f"The generator kept up: its own p99 delay was at most {lag:.1f} ms.")
    _show_checked(result.approvals_checked)


def show_memory(report: MemoryReport) -> None:
    print(
        f"{report.wallets:,} wallets, {report.per_second:,} a second for {report.seconds} s, in MB"
    )
    rows = [
        [
            f"{usage.process} ({usage.measure})",
            *(f"{mb:.1f}" for mb in (usage.after_warm_up_mb, usage.end_mb, usage.peak_mb)),
            f"{usage.from_second}-{usage.to_second}",
        ]
        for usage in report.api + report.backends
    ]
    _show_table(["Process", "Warm", "End", "Peak", "Seconds"], rows)
    if not report.backends:
        print("No backend runs on this machine, so none was measured.")
    _show_checked(report.approvals_checked)


def show_reads(report: ReadsReport) -> None:
    print(f"p50 / p99 in ms, of {report.requests:,} requests each")
    rows = [
        [
            name,
            *(f"{side.p50_ms:.2f} / {side.p99_ms:.2f}" for side in (read.short, read.long)),
            f"{read.p50_ratio:.2f} / {read.p99_ratio:.2f}",
        ]
        for name, read in report.reads.items()
    ]
    sizes = [f"{events:,} events" for events in (report.short_events, report.long_events)]
    _show_table(["Read", *sizes, "Ratio"], rows)


def _show_checked(approvals: int) -> None:
    print(f"The books are right, and have all {approvals:,} approvals.")


def _show_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    figures = (Column(heading, justify="right") for heading in headings[1:])
    table = Table(headings[0], *figures, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    Console().print(table)
