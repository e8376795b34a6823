"""`bolso load capacity`: the highest rate that meets the objective, and what it costs."""

import math
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct

from app.platform.settings import DatabaseSettings
from loadtests.harness import seed
from loadtests.harness.api import named_api
from loadtests.harness.books import check_books
from loadtests.harness.database import connect_to_ledger
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.generator import send_all
from loadtests.harness.meters import Usage, open_meters
from loadtests.planner.model import (
    SATURATED,
    CostPoint,
    Model,
    Prediction,
    Topology,
    fullest,
    name_bottleneck,
)
from loadtests.planner.sizing import Footprint, Sizing
from loadtests.reports.files import read_report, require_extra
from loadtests.runs.launch import run_suite
from loadtests.runs.report import RunReport, shared_machine
from loadtests.scenarios import Suite

# A miss by less than this factor may be noise, so its rate gets a second try.
NEAR_MISS = 2


class Search(Struct):
    suite: Suite
    first_rate: float
    max_rate: float
    # The search ends when the lowest rate that missed is this near to the highest that passed.
    precision: float
    seconds: int
    p99_ms: float
    max_failures: float
    generators: int


class SearchStep(Struct):
    rate: float
    per_second: float
    p50_ms: float
    p99_ms: float
    failures: int
    passed: bool
    generator_was_the_limit: bool


class Measured(Struct, kw_only=True):
    search: Search
    steps: list[SearchStep]
    per_second: float
    # If this is false, the system can take more than `per_second`.
    found_the_limit: bool
    bottleneck: str
    # None if the CPU of the API or of a worker could not be seen.
    model: Model | None
    footprint: Footprint
    best_run: RunReport


class CapacityReport(Struct, tag="capacity"):
    started_at: datetime
    measured: Measured
    prediction: Prediction | None = None
    projected: Sizing | None = None


def read_capacity(path: Path) -> CapacityReport:
    report: CapacityReport = read_report(path, CapacityReport, "`bolso load capacity`")
    return report


def model_of(report: CapacityReport) -> Model:
    if model := report.measured.model:
        return model
    raise BenchmarkError(
        "A projection needs the CPU of the API and the workers. Measure on the API's machine, as "
        "its user, with a superuser's BOLSO_ADMIN_DATABASE_URL. Or add --workers, to measure a "
        "temporary cluster."
    )


def next_rate(search: Search, passed: float | None, missed: float | None) -> float | None:
    """Takes the highest rate that passed and the lowest that missed. None ends the search."""
    if passed and missed:
        middle = round(math.sqrt(passed * missed))
        is_wide = missed > passed * (1 + search.precision)
        return middle if is_wide and passed < middle < missed else None
    if passed:
        return min(passed * 2, search.max_rate) if passed < search.max_rate else None
    if missed:
        return missed // 2 if missed > max(2, search.first_rate / 8) else None
    return min(search.first_rate, search.max_rate)


def find_capacity(search: Search, say: Callable[[str], None]) -> CapacityReport:
    require_extra("locust")
    started_at, cards, api = datetime.now(UTC), seed.funded_cards(), named_api(seed.NAME)
    with open_meters(api) as meters:
        idle = meters.at_rest(search.seconds)
    cached = min(cards, DatabaseSettings().card_cache_size)
    say(f"Warming up, with a purchase on each of {cached:,} cards")
    warm_up = send_all(api, seed.NAME, range(1, cached + 1))

    runs: list[RunReport] = []
    best: RunReport | None = None
    missed: RunReport | None = None
    while rate := next_rate(search, *(run.options.rate if run else None for run in (best, missed))):
        runs.append(_try(search, rate, say))
        if not runs[-1].passed and runs[-1].latency.p99_ms < search.p99_ms * NEAR_MISS:
            runs.append(_try(search, rate, say))
        if runs[-1].passed:
            best = runs[-1]
        else:
            missed = runs[-1]
    say("Checking the books")
    with connect_to_ledger() as ledger:
        check_books(ledger, [warm_up])
    if not best:
        raise BenchmarkError(
            f"Even {runs[-1].options.rate:g} a second missed the objective. {runs[-1].misses[0]}"
        )
    return CapacityReport(started_at, _measured(search, runs, best, missed, idle))


def _try(search: Search, rate: float, say: Callable[[str], None]) -> RunReport:
    with TemporaryDirectory() as folder:
        options = {"rate": rate, "duration": search.seconds}
        options |= {"p99_ms": search.p99_ms, "max_failures": search.max_failures}
        run, _ = run_suite(search.suite, Path(folder), search.generators, audit=False, **options)
    if run.books.faults:
        raise BenchmarkError(f"The books are off. {' '.join(run.books.faults)}")
    outcome = "met" if run.passed else "missed"
    say(f"{rate:,.0f} a second: p99 of {run.latency.p99_ms:,.0f} ms, objective {outcome}")
    return run


def _measured(
    search: Search, runs: list[RunReport], best: RunReport, missed: RunReport | None, idle: Usage
) -> Measured:
    def point(run: RunReport) -> CostPoint:
        loaded = {load.part: load.cores_used or 0 for load in run.loads}
        return CostPoint.of(max(run.per_second, 1), loaded, idle)

    topology = Topology.of((load.part for load in best.loads), best.shards)
    if any(load.cores_used is None for load in best.loads):
        topology = None
    model, found = None, False
    if not missed:
        bottleneck = f"none up to --max-rate, {search.max_rate:,.0f} a second"
    elif missed.generator.was_the_limit and not _machine_was_full(missed):
        bottleneck = "the load generator. Add --generators"
    elif topology:
        bottleneck, found = name_bottleneck(topology, [point(best), point(missed)]), True
    else:
        bottleneck, found = "unknown, since the CPU of the API or a worker can't be seen", True
    if topology:
        points = [point(run) for run in runs if run.passed]
        share = fullest(topology, points[-1])[1]
        # If the search did not find the limit, the parts can be busier than they were.
        model = Model(topology, points, max(share, 0.1 if found else SATURATED))

    assert best.stored
    sales = sum(of.requests for kind, of in best.kinds.items() if kind in ("purchase", "hold"))
    wal = sum(load.wal_bytes_per_second or 0 for load in best.loads)
    return Measured(
        search=search,
        steps=list(map(_step, runs)),
        per_second=best.per_second,
        found_the_limit=found,
        bottleneck=bottleneck,
        model=model,
        footprint=Footprint(
            round(best.latency.requests / max(sales, 1), 3),
            best.stored,
            round(wal / max(best.per_second, 1)),
            best.max_connections,
        ),
        best_run=best,
    )


def _machine_was_full(run: RunReport) -> bool:
    """On a full machine everything is late, and more generators would not help."""
    machine = shared_machine(run.loads)
    return bool(machine and machine.busy > max(SATURATED, run.generator.busy))


def _step(run: RunReport) -> SearchStep:
    return SearchStep(
        run.options.rate,
        run.per_second,
        run.latency.p50_ms,
        run.latency.p99_ms,
        sum(run.failures.values()),
        run.passed,
        run.generator.was_the_limit,
    )
