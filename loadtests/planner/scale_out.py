"""`bolso load scale-out`: the peak rate of clusters whose workers have equal shares of a core."""

import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from statistics import mean, median

import psutil
from msgspec import Struct

from loadtests.harness import seed
from loadtests.harness.api import named_api
from loadtests.harness.books import check_books
from loadtests.harness.database import connect_to_ledger, engine_name, require_durable_commits
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.generator import send_all, send_flat_out
from loadtests.harness.meters import open_meters
from loadtests.planner.model import CostPoint, Model, Prediction, Topology, fullest, name_bottleneck
from loadtests.planner.temporary import temporary_deployment
from loadtests.reports.page import counted
from sharding.batching import BATCH_SIZE
from sharding.local.installation import find_installation

# Enough that every worker always has full batches, so that each topology is at its best.
CONNECTIONS_PER_WORKER = 2 * BATCH_SIZE
# With that many connections, requests queue for longer than the defaults allow.
LONG_QUEUES = {"BOLSO_TIMEOUT_SECONDS": "25", "BOLSO_QUEUE_SIZE": "10000"}


class Peak(Struct):
    # 0 is one plain PostgreSQL.
    workers: int
    engine: str
    topology: Topology
    runs: list[int]
    per_second: int
    point: CostPoint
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
    # The rate of each larger cluster, as predicted from the smallest one alone.
    predictions: list[Prediction]


def database_name(workers: int) -> str:
    return counted(workers, "worker") if workers else "plain PostgreSQL"


def scale_out(
    sizes: Sequence[int],
    cores: float,
    wallets: int,
    processes: int,
    rounds: int,
    seconds: int,
    say: Callable[[str], None],
) -> ScaleOutReport:
    """`sizes` are the clusters' numbers of workers. One plain PostgreSQL is measured first."""
    started_at, most = datetime.now(UTC), max(sizes)
    if not find_installation().has_citus:
        raise BenchmarkError("Citus is not installed, so there are no workers to add.")
    if cores * most >= (has := psutil.cpu_count() or 1):
        raise BenchmarkError(
            f"{most} workers of {cores:g} cores leave nothing of this machine's {has} for the API. "
            "Lower --cores."
        )
    peaks = []
    for workers in sorted({0, *sizes}):
        say(f"Starting and seeding: {database_name(workers)}")
        with temporary_deployment(workers, cores, wallets, processes, **LONG_QUEUES):
            peaks.append(_peak(workers, wallets, rounds, seconds, say))

    plain, *clusters = peaks
    for peak in clusters:
        peak.over_plain = round(peak.per_second / plain.per_second, 2)
        if clusters[0].workers == 1:
            peak.over_one_worker = round(peak.per_second / clusters[0].per_second, 2)
    topology, point = clusters[0].topology, clusters[0].point
    model = Model(topology, [point], fullest(topology, point)[1])
    predictions = [Prediction.of(model, peak.topology, peak.per_second) for peak in clusters[1:]]
    pays = next((peak.workers for peak in clusters if peak.per_second > plain.per_second), None)
    return ScaleOutReport(started_at, cores, wallets, seconds, peaks, pays, predictions)


def _peak(workers: int, cards: int, rounds: int, seconds: int, say: Callable[[str], None]) -> Peak:
    api, connections = named_api(seed.NAME), CONNECTIONS_PER_WORKER * max(workers, 1)
    with connect_to_ledger() as ledger, open_meters(api) as meters:
        require_durable_commits(ledger, "Bolso")
        idle = meters.at_rest(seconds)
        tallies = [send_all(api, seed.NAME, range(1, cards + 1))]
        rates, usages = [], []
        for number in range(1, rounds + 1):
            with meters.usage() as usage:
                began = time.monotonic()
                tallies.append(send_flat_out(api, seed.NAME, cards, connections, seconds))
                rates.append(tallies[-1].approved / (time.monotonic() - began))
            usages.append(usage)
            say(f"Round {number}: {rates[-1]:,.0f} a second")
        check_books(ledger, tallies)
        engine = engine_name(ledger)
    if not (topology := Topology.of(usages[0], meters.shards)):
        raise BenchmarkError("The CPU of the temporary cluster could not be read.")
    loaded = {part: mean(usage[part] for usage in usages if part in usage) for part in usages[0]}
    point = CostPoint.of(round(mean(rates), 1), loaded, idle)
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
