"""`bolso load failover` and `bolso load promotion`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from bolso.reporting import AsJson, report, say, show_table

if TYPE_CHECKING:
    from loadtests.faults.failover.machines import FailoverReport
    from loadtests.faults.failover.regions import PromotionReport

Workers = Annotated[int, typer.Option(min=1, max=4, help="Citus workers.")]
Rate = Annotated[float, typer.Option(min=10, max=1_000, help="Purchases a second.")]


class Fault(StrEnum):
    WORKER_SWITCHOVER = "worker-switchover"
    WORKER_CRASH = "worker-crash"
    WORKER_LOSS = "worker-loss"
    COORDINATOR_SWITCHOVER = "coordinator-switchover"
    COORDINATOR_CRASH = "coordinator-crash"
    COORDINATOR_LOSS = "coordinator-loss"


def failover(
    faults: Annotated[
        list[Fault] | None, typer.Option("--fault", help="Repeat it for more. By default, all.")
    ] = None,
    workers: Workers = 2,
    rate: Rate = 200,
    as_json: AsJson = False,
) -> None:
    """Lose primaries under load, on a Patroni cluster that it starts. Fails if a write is lost."""
    from loadtests.faults.failover.machines import drill_failovers
    from loadtests.harness.errors import BenchmarkError

    result = drill_failovers(faults or list(Fault), workers, rate, say)
    report(result, as_json, _show_failovers)
    if result.verify_faults or any(each.lost or each.doubled for each in result.failovers):
        raise BenchmarkError("The ledger is not what its clients were told.")


def promotion(
    stall: Annotated[
        float,
        typer.Option(min=0, max=30, help="Seconds that one worker's link is down beforehand."),
    ] = 0,
    workers: Workers = 2,
    rate: Rate = 200,
    as_json: AsJson = False,
) -> None:
    """Lose a region under load, promote its standby and repair, on clusters that it starts."""
    from loadtests.faults.failover.regions import drill_promotion
    from loadtests.harness.errors import BenchmarkError

    result = drill_promotion(workers, rate, stall, say)
    report(result, as_json, _show_promotion)
    if result.faults_after_repair or result.doubled:
        raise BenchmarkError("The promoted ledger is not sound.")


def _show_failovers(result: "FailoverReport") -> None:
    import msgspec

    show_table(
        ["Fault", "Purchases paused, s", "Orders paused, s", "Acknowledged", "Lost", "Doubled"],
        ([*map(str, msgspec.structs.astuple(each))] for each in result.failovers),
    )
    print(f"Faults that verify found: {result.verify_faults}.")


def _show_promotion(result: "PromotionReport") -> None:
    print(
        f"Lost {result.lost:,} of {result.acknowledged:,} acknowledged writes, from the last "
        f"{result.lost_seconds} s. Doubled {result.doubled}. "
        f"The standby had trailed by at most {result.lag_seconds} s.\n"
        f"Service was back after {result.recovery_seconds} s.\n"
        f"Faults that verify found: {result.faults_before_repair} before the repair, and "
        f"{result.faults_after_repair} after it."
    )
