"""`bolso load`: the commands for load tests."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from bolso.load.breadth import breadth
from bolso.load.failover import failover, promotion
from bolso.load.faults import commands as fault_commands
from bolso.load.relay import relay
from bolso.load.runs import Out, commands, publish
from bolso.reporting import AsJson, report, say
from loadtests.scenarios import CLIENTS_PER_NODE, MAX_CONNECTIONS, OUT, Scenario

load = typer.Typer(help="Seed test data, measure speed and plan capacity.", no_args_is_help=True)
load.add_typer(commands)
load.add_typer(fault_commands)
load.command()(breadth)
load.command()(relay)
load.command()(failover)
load.command()(promotion)

Connections = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=MAX_CONNECTIONS,
        help=f"Requests that wrk keeps open. By default, {CLIENTS_PER_NODE} "
        "for each node that has shards.",
    ),
]


@load.callback()
def stop_children_on_sigterm() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)


@load.command()
def seed(
    wallets: Annotated[int, typer.Option(min=1, max=10_000_000)] = 100_000, as_json: AsJson = False
) -> None:
    """Make cards load-1 to load-N, each with R$ 1,000,000 in every pocket. Safe to repeat."""
    from loadtests.harness.seed import seed_wallets

    seconds = round(seed_wallets(wallets), 1)
    report(
        {"wallets": wallets, "seconds": seconds},
        as_json,
        lambda _: print(f"Cards load-1 to load-{wallets} are ready, after {seconds} s."),
    )


@load.command()
def compare(
    reports: Annotated[
        list[Path] | None, typer.Argument(metavar="[BEFORE AFTER]", help="Two JSON reports.")
    ] = None,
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
    connections: Connections = None,
    out: Out = OUT,
    as_json: AsJson = False,
) -> None:
    """Measure purchases against pgledger and check the books, or compare two reports."""
    if reports:
        from loadtests.reports.difference import compare_reports
        from loadtests.reports.files import prepare_folder

        if len(reports) != 2:
            raise typer.BadParameter("Name two reports.")
        difference, page = compare_reports(*reports)
        prepare_folder(out)
        return publish(difference, page, out, as_json)

    from bolso.load.tables import show_comparison
    from loadtests.benchmarks.compare import compare
    from loadtests.harness.database import full_rate_connections

    connections = connections or full_rate_connections()
    result = compare(scenarios or list(Scenario), pgledger_url, rounds, duration, connections, say)
    report(result, as_json, show_comparison)


@load.command()
def memory(
    duration: Annotated[int, typer.Option(min=2, max=86_400, help="Seconds at full rate.")] = 600,
    connections: Connections = None,
    as_json: AsJson = False,
) -> None:
    """Watch the memory of the API and its busiest backends, under purchases at full rate."""
    from bolso.load.tables import show_memory
    from loadtests.benchmarks.memory import measure_memory
    from loadtests.harness.database import full_rate_connections

    connections = connections or full_rate_connections()
    report(measure_memory(duration, connections, say), as_json, show_memory)


@load.command()
def drill(
    spares: Annotated[
        str, typer.Option(envvar="BOLSO_SPARE_NODES", help="HOST:PORT of each, with commas.")
    ] = "",
    rate: Annotated[
        float | None, typer.Option(min=1, max=100_000, help="By default, half of the peak.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Under purchases: add the spare nodes, rebalance, split, isolate, drain and remove them."""
    from bolso.load.tables import show_drill
    from loadtests.benchmarks.drill import drill

    report(drill([node for node in spares.split(",") if node], rate, say), as_json, show_drill)
