"""`bolso load relay`."""

from typing import TYPE_CHECKING, Annotated

import typer

from bolso.reporting import AsJson, report, say, show_table

if TYPE_CHECKING:
    from loadtests.benchmarks.relay import RelayReport


def relay(
    duration: Annotated[int, typer.Option(min=1, max=600, help="Seconds for each run.")] = 20,
    backlog: Annotated[
        int, typer.Option(min=1, max=100_000_000, help="Events to catch up on.")
    ] = 1_000_000,
    as_json: AsJson = False,
) -> None:
    """Measure the Kafka relay: at full rate, at half of it, and with a backlog."""
    from loadtests.benchmarks.relay import measure_relay

    report(measure_relay(duration, backlog, say), as_json, _show)


def _show(result: "RelayReport") -> None:
    peak, delays, backlog = result.peak, result.half_peak, result.backlog
    rows = {
        "Approvals a second, with no sink": f"{peak.without_sink_per_second:,}",
        "With the relay": f"{peak.per_second:,}",
        "The relay was behind by at most": f"{peak.most_behind_seconds} s",
        "And at the end by": f"{peak.behind_at_end_seconds} s",
        f"Until delivery at {delays.per_second:,} a second, p50": f"{delays.p50_ms:,.0f} ms",
        "And p99": f"{delays.p99_ms:,.0f} ms",
        f"Events a second, from a backlog of {backlog.events:,}": f"{backlog.per_second:,}",
        "The worker's MB after each quarter of that": ", ".join(map(str, backlog.megabytes)),
    }
    show_table([f"Brokers: {result.brokers}", ""], rows.items())
