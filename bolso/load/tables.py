"""The benchmarks' results, for people."""

from bolso.reporting import show_table
from loadtests.benchmarks.compare import BEHIND_MS, Comparison
from loadtests.benchmarks.drill import DrillReport
from loadtests.benchmarks.memory import MemoryReport
from loadtests.reports.page import Page
from loadtests.scenarios import Scenario


def show_page(page: Page) -> None:
    print(f"{page.title}: {page.subtitle}\n")
    for section in page.sections:
        print(f"{section.title} ({section.basis})")
        if section.rows:
            show_table(section.headings, section.rows)
        if section.notes:
            print(*section.notes, sep="\n", end="\n\n")
    print(*page.summary, sep="\n", flush=True)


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
            ratio = f"even is {rates.ratio:.2f}x its best"
        rows.append([name, f"{rates.median:,.0f}", ratio, " ".join(f"{r:,}" for r in rates.runs)])
    show_table(["Scenario", "Median a second", "Ratio", "Runs"], rows)
    if sweep := result.pgledger_sweep:
        print(f"pgledger's best is that median, or its sweep's {max(sweep.values()):,}.")
    print(f"A purchase takes {result.purchase_bytes:,} bytes, with indexes.")
    if transfer_bytes := result.pgledger_transfer_bytes:
        print(f"A pgledger transfer takes {transfer_bytes:,}.")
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
    show_table(["Process", "Warm", "End", "Peak", "Seconds"], rows)
    if not report.backends:
        print("No backend runs on this machine, so none was measured.")
    _show_checked(report.approvals_checked)


def show_drill(report: DrillReport) -> None:
    print(
        f"{report.shards_changed} moves and splits in {report.seconds} s, at "
        f"{report.per_second:,} purchases a second. No request failed."
    )
    rows = [
        [name, f"{of.requests:,}", *(f"{ms:.0f}" for ms in (of.p50_ms, of.p99_ms, of.max_ms))]
        for name, of in report.latencies.items()
    ]
    show_table(["Requests", "Count", "p50 ms", "p99 ms", "Slowest ms"], rows)
    print(f"Calls went to an old node for at most {report.misrouted_seconds} s after a step.")
    _show_checked(report.approvals_checked)


def _show_checked(approvals: int) -> None:
    print(f"The books are right, and have all {approvals:,} approvals.")
