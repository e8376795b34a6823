"""`bolso load`: the commands for load tests."""

import signal
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from bolso.load import benchmarks, faults, runs
from bolso.load.breadth import breadth
from bolso.reporting import AsJson, report

PLANNING = ("capacity", "seed", "run", "scale-out")


class _LoadGroup(TyperGroup):
    """Lists the commands under two headings, which Typer's plain help has no option for."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        shown = [name for name, command in self.commands.items() if not command.hidden]
        width = formatter.width - 6 - max(map(len, shown))
        for heading, names in (
            ("Commands that plan capacity", PLANNING),
            ("Commands that test Bolso itself", [name for name in shown if name not in PLANNING]),
        ):
            with formatter.section(heading):
                formatter.write_dl([(n, self.commands[n].get_short_help_str(width)) for n in names])


load = typer.Typer(
    cls=_LoadGroup, help="Seed test data, measure speed and plan capacity.", no_args_is_help=True
)
load.add_typer(runs.commands)
benchmarks.commands.command()(breadth)
load.add_typer(benchmarks.commands)
load.add_typer(faults.commands)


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
