"""`bolso load`: the commands for load tests."""

import signal
import sys
from collections.abc import Callable
from typing import Annotated, TypeVar

import typer

from loadtests.scenarios import Scenario

load = typer.Typer(help="Seed test data and measure speed.", no_args_is_help=True)

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Connections = Annotated[int, typer.Option(min=1, max=1_000, help="Requests that wrk keeps open.")]
CONNECTIONS = 256

Result = TypeVar("Result")


@load.callback()
def stop_children_on_sigterm() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@load.command()
def seed(
    wallets: Annotated[int, typer.Option(min=1, max=10_000_000)] = 100_000, as_json: AsJson = False
) -> None:
    """Make cards load-1 to load-N, each with R$ 1,000,000 in every pocket. Safe to repeat."""
    from loadtests.seed import seed_wallets

    seconds = round(seed_wallets(wallets), 1)
    _report(
        {"wallets": wallets, "seconds": seconds},
        as_json,
        lambda _: print(f"Cards load-1 to load-{wallets} are ready, after {seconds} s."),
    )


@load.command()
def compare(
    pgledger_url: Annotated[
        str | None,
        typer.Option(
            envvar="BOLSO_PGLEDGER_URL",
            help="A database where you have installed pgledger. Put a password in PGPASSWORD, "
            "or the whole URL in the variable.",
        ),
    ] = None,
    scenarios: Annotated[
        list[Scenario] | None,
        typer.Option("--scenario", help="Repeat it to pick several. By default, all."),
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, max=100)] = 3,
    duration: Annotated[int, typer.Option(min=1, max=600, help="Seconds for each run.")] = 10,
    connections: Connections = CONNECTIONS,
    as_json: AsJson = False,
) -> None:
    """Measure purchases on the seeded cards against pgledger, and then check the books."""
    from loadtests.compare import compare
    from loadtests.tables import show_comparison

    result = compare(scenarios or list(Scenario), pgledger_url, rounds, duration, connections, _say)
    _report(result, as_json, show_comparison)


@load.command()
def memory(
    duration: Annotated[int, typer.Option(min=2, max=86_400, help="Seconds at full rate.")] = 600,
    connections: Connections = CONNECTIONS,
    as_json: AsJson = False,
) -> None:
    """Watch the memory of the API and its busiest backends, under purchases at full rate."""
    from loadtests.memory import measure_memory
    from loadtests.tables import show_memory

    _report(measure_memory(duration, connections, _say), as_json, show_memory)


@load.command()
def reads(
    events: Annotated[int, typer.Option(min=20, max=1_000_000, help="The long history.")] = 100_000,
    requests: Annotated[int, typer.Option(min=1, max=100_000, help="For each figure.")] = 500,
    as_json: AsJson = False,
) -> None:
    """Time reads of a wallet with 10 events, and of one with a long history. Makes both."""
    from loadtests.reads import measure_reads
    from loadtests.tables import show_reads

    _report(measure_reads(events, requests, _say), as_json, show_reads)


def _say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)


def _report(result: Result, as_json: bool, show: Callable[[Result], None]) -> None:
    import msgspec

    if as_json:
        print(msgspec.json.encode(result).decode())
    else:
        show(result)
