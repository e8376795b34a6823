"""Chooses the rows, measures them on each ledger in turn, and sets the figures side by side."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import psycopg

from app.books.verify.service import OnProgress
from loadtests.benchmarks.breadth.bench import Figure, Scenario, open_bench
from loadtests.benchmarks.breadth.books import BOOKS
from loadtests.benchmarks.breadth.endpoints import ENDPOINTS
from loadtests.benchmarks.breadth.ledger import kept_ledger
from loadtests.benchmarks.breadth.operations import OPERATIONS
from loadtests.benchmarks.breadth.population import EVENTS_TO_ENROL, Size
from loadtests.benchmarks.breadth.purchases import PURCHASES
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.programs import require_program

GROUPS = ("purchases", "beside", "commands", "api", "archive", "whole", "moves", "backup")
SCENARIOS = sorted(
    [*PURCHASES, *OPERATIONS, *BOOKS, *ENDPOINTS], key=lambda s: GROUPS.index(s.group)
)
# A command that begins with one of these has no row.
NOT_TIMED = {
    "bolso dev": "It runs `migrate`, `serve` and `worker`, which have rows.",
    "bolso load": "These are benchmarks, and run for as long as they are told.",
    "bolso cluster audit": "It needs pgaudit on the nodes, and only changes their settings.",
    "bolso cluster distribute": "It can be done only once to a ledger, and says how long it took.",
}
# The small ledger has one month, and this many times fewer wallets and events.
SCALE = 100
FEWEST_WALLETS = 100


class Row(msgspec.Struct):
    name: str
    group: str
    small: Figure | None = None
    large: Figure | None = None
    # Large over small: of the figures, and of their work.
    ratio: float | None = None
    work_ratio: float | None = None


class BreadthReport(msgspec.Struct):
    small: Size
    large: Size
    workers: int
    rows: list[Row]
    failures: list[str] = []


def choose(only: Sequence[str], skip: Sequence[str], workers: int) -> list[Scenario]:
    """A choice is a group, or else any part of a row's name."""

    def matching(choice: str) -> set[Scenario]:
        if choice in GROUPS:
            return {s for s in SCENARIOS if s.group == choice}
        if found := {s for s in SCENARIOS if any(choice in row for row in s.rows)}:
            return found
        raise BenchmarkError(f"No group is named {choice}, and no row has that. See --list.")

    wanted = set().union(*map(matching, only)) if only else set(SCENARIOS)
    wanted = wanted.difference(*map(matching, skip))
    if chosen := [s for s in SCENARIOS if s in wanted and (workers or not s.needs_citus)]:
        return chosen
    raise BenchmarkError("That leaves no row to measure.")


def measure_breadth(
    folder: Path | None,
    large: Size,
    workers: int,
    scenarios: Sequence[Scenario],
    seconds: int,
    on_progress: OnProgress,
    say: Callable[[str], None],
) -> BreadthReport:
    if not EVENTS_TO_ENROL < large.events / large.wallets <= 1_000:
        raise BenchmarkError(f"Give from {EVENTS_TO_ENROL + 1} to 1,000 events for each wallet.")
    groups = {scenario.group for scenario in scenarios}
    if groups & {"purchases", "beside"}:
        require_program("wrk")
    if "archive" in groups and not find_spec("pyarrow"):
        raise BenchmarkError("Install Bolso's `parquet` extra, or add --skip archive.")
    wallets = max(FEWEST_WALLETS, large.wallets // SCALE)
    small = Size(wallets, large.events * wallets // large.wallets, 1)
    rows = {name: Row(name, scenario.group) for scenario in scenarios for name in scenario.rows}
    report = BreadthReport(small, large, workers, list(rows.values()))
    with ExitStack() as stack:
        folder = folder or Path(stack.enter_context(TemporaryDirectory(prefix="bolso-breadth-")))
        for side, size in (("small", small), ("large", large)):
            say(f"Starting the {side} ledger, in {folder / side}")
            with (
                kept_ledger(folder / side, size, workers, "moves" in groups, on_progress) as ledger,
                open_bench(ledger, seconds) as bench,
            ):
                for scenario in scenarios:
                    # One row's failure must not cost the others their hour.
                    try:
                        for name, figure in zip(
                            scenario.rows, scenario.measure(bench), strict=True
                        ):
                            setattr(rows[name], side, figure)
                            say(f"{name}: {figure.value:,} {figure.unit}")
                    except (BenchmarkError, OSError, psycopg.Error) as error:
                        report.failures.append(f"{scenario.rows[0]}, on the {side} one: {error}")
                        say(report.failures[-1])
    for row in report.rows:
        if row.small and row.large:
            row.ratio = _ratio(row.large.value, row.small.value)
            row.work_ratio = _ratio(row.large.work, row.small.work)
    return report


def _ratio(large: float | None, small: float | None) -> float | None:
    return round(large / small, 2) if large and small else None
