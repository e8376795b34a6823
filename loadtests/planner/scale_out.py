"""`bolso load scale-out`: the peak rate of clusters whose workers have equal shares of a core."""

import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from statistics import mean, median

import psutil
from msgspec import Struct
from pydantic import HttpUrl

from loadtests.harness import seed
from loadtests.harness.api import named_api
from loadtests.harness.books import check_books
from loadtests.harness.database import connect_to_ledger, engine_name, require_durable_commits
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.generator import send_all, send_flat_out
from loadtests.harness.meters import Meters, Usage, open_meters
from loadtests.harness.workload import Tally
from loadtests.planner.model import Model, Point, Prediction, Topology, fullest, name_bottleneck
from loadtests.planner.trial import Trial, running
from sharding.batching import BATCH_SIZE
from sharding.local.installation import find_installation

# Enough that every worker always has full batches, so that each topology is at its best.
CONNECTIONS_PER_WORKER = 2 * BATCH_SIZE
# Those connections queue for longer than the default allows.
PATIENT = {"BOLSO_TIMEOUT_SECONDS": "25", "BOLSO_QUEUE_SIZE": "10000"}


class Peak(Struct):
    # 0 is one plain PostgreSQL.
    workers: int
    engine: str
    topology: Topology
    runs: list[int]
    per_second: int
    point: Point
    bottleneck: str
    coordinator_share: float
    approvals_checked: int
    over_one_worker: float | None = None
    over_plain: float | None = None


class ScaleOutReport(Struct, tag="scale-out"):
    started_at: datetime
    cores: float
    wallets: int
    seconds: int
    peaks: list[Peak]
    # The fewest workers that beat one plain PostgreSQL, of those that were run.
    citus_pays_from: int | None
    # Of each cluster, from the smallest one alone.
    predictions: list[Prediction]


def peak_name(workers: int) -> str:
    return f"{workers} worker{'s' * (workers > 1)}" if workers else "plain PostgreSQL"


def scale_out(
    trials: Sequence[Trial], rounds: int, seconds: int, say: Callable[[str], None]
) -> ScaleOutReport:
    """`trials` differ only in their workers: none, and then more and more."""
    each, started_at = trials[-1], datetime.now(UTC)
    cores, most = each.cores or 0, each.workers
    if not find_installation().has_citus:
        raise BenchmarkError("Citus is not installed, so there are no workers to add.")
    if cores * most >= (has := psutil.cpu_count() or 1):
        raise BenchmarkError(
            f"{most} workers of {cores:g} cores leave nothing of this machine's {has} for the API. "
            "Lower --cores."
        )
    peaks = []
    for trial in trials:
        say(f"Starting and seeding: {peak_name(trial.workers)}")
        with running(trial, with_worker=True, **PATIENT):
            peaks.append(_peak(trial.workers, trial.wallets, rounds, seconds, say))

    plain, *clusters = peaks
    for peak in clusters:
        peak.over_plain = round(peak.per_second / plain.per_second, 2)
        if clusters[0].workers == 1:
            peak.over_one_worker = round(peak.per_second / clusters[0].per_second, 2)
    predictions = []
    for peak in clusters[1:]:
        topology, point = clusters[0].topology, clusters[0].point
        model = Model(topology, [point], fullest(topology, point)[1])
        predictions.append(Prediction.of(model, peak.topology, peak.per_second))
    pays = next((peak.workers for peak in clusters if peak.per_second > plain.per_second), None)
    return ScaleOutReport(started_at, cores, each.wallets, seconds, peaks, pays, predictions)


def _peak(workers: int, cards: int, rounds: int, seconds: int, say: Callable[[str], None]) -> Peak:
    api, connections = named_api(seed.NAME), CONNECTIONS_PER_WORKER * max(workers, 1)
    with connect_to_ledger() as ledger, open_meters(api) as meters:
        require_durable_commits(ledger, "Bolso")
        idle = meters.at_rest(seconds)
        tallies = [send_all(api, seed.NAME, range(1, cards + 1))]
        rates, usages = [], []
        for number in range(1, rounds + 1):
            rate, usage, tally = _round(api, meters, cards, connections, seconds)
            say(f"Round {number}: {rate:,.0f} a second")
            rates.append(rate)
            usages.append(usage)
            tallies.append(tally)
        check_books(ledger, tallies)
        engine = engine_name(ledger)
    if not (topology := Topology.of(usages[0], meters.shards)):
        raise BenchmarkError("The CPU of the trial's own processes could not be read.")
    loaded = {part: mean(usage[part] for usage in usages if part in usage) for part in usages[0]}
    point = Point.of(round(mean(rates), 1), loaded, idle)
    return Peak(
        workers,
        engine,
        topology,
        list(map(round, rates)),
        round(median(rates)),
        point,
        name_bottleneck(topology, [point]),
        round(point.coordinator_share, 4),
        sum(tally.approved for tally in tallies),
    )


def _round(
    api: HttpUrl, meters: Meters, cards: int, connections: int, seconds: int
) -> tuple[float, Usage, Tally]:
    with meters.usage() as usage:
        began = time.monotonic()
        tally = send_flat_out(api, seed.NAME, cards, connections, seconds)
        rate = tally.approved / (time.monotonic() - began)
    return rate, usage, tally
