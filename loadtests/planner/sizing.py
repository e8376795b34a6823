"""Projects a cluster for a demand, from measured costs. Nothing here is a measurement."""

import math

from msgspec import Struct, field

from app.ledger.database import CONNECTIONS as QUERY_CONNECTIONS
from app.platform.settings import DatabaseSettings
from loadtests.planner.model import CostPoint, Model
from loadtests.runs.report import StorageCost
from sharding.pools import CONNECTIONS_PER_NODE

DAY_SECONDS = 86_400
MONTH_DAYS = 365.25 / 12
# A new ledger has 32 shards. A rebalance needs a few on each worker to even them out.
FIRST_SHARDS, SHARDS_PER_WORKER = 32, 4
# For the DBA, and for Citus itself.
SPARE_CONNECTIONS = 20
# A purchase dirties a page of its wallet, and one of each of three indexes. PostgreSQL logs a whole
# page at its first change after a checkpoint, which in a large ledger is nearly every change.
PAGE_IMAGE_BYTES = 4 * 8192


class Demand(Struct):
    """One of `cardholders` and `peak_rate` is enough. The other follows from the habits."""

    cardholders: int | None
    # Purchases a second.
    peak_rate: float | None
    purchases_per_day: float
    # The busiest second divided by the day's average.
    peak_factor: float
    headroom: float
    retention_months: int
    node_cores: int
    node_disk_gb: int


class Footprint(Struct):
    """The measured costs other than CPU."""

    # The suite's reads, declines and follow-ups come along with its purchases.
    requests_per_purchase: float
    stored: StorageCost
    wal_bytes_per_request: float
    max_connections: int


class FixedLimit(Struct):
    """A limit that more nodes don't raise."""

    what: str
    # What the peak needs, divided by the limit.
    ratio: float
    detail: str


class Sizing(Struct, kw_only=True):
    demand: Demand
    cardholders: int
    peak_purchases_per_second: int
    peak_requests_per_second: int
    # The measured rate whose costs these figures use.
    costs_from_rate: float
    api_processes: int
    job_processes: int
    workers: int
    workers_for_cpu: int
    workers_for_disk: int
    worker_cores_at_peak: float
    shards: int
    connections_per_node: int
    disk_gb: int
    disk_gb_per_worker: int
    # The growth after `retention_months`, since external ids never expire.
    further_gb_per_year: int
    # On each worker at the peak: as measured, and with a page image for every change.
    wal_mb_per_second: tuple[float, float]
    # The worst first.
    fixed_limits: list[FixedLimit] = field(name="strains")
    cautions: list[str]


def size(demand: Demand, model: Model, footprint: Footprint) -> Sizing:
    peak_for_each = demand.purchases_per_day / DAY_SECONDS * demand.peak_factor
    purchases = demand.peak_rate or (demand.cardholders or 0) * peak_for_each
    cardholders = demand.cardholders or round(purchases / peak_for_each)
    peak = purchases * footprint.requests_per_purchase
    room, stored = 1 - demand.headroom, footprint.stored
    daily = cardholders * demand.purchases_per_day * footprint.requests_per_purchase
    monthly = daily * MONTH_DAYS
    history = monthly * demand.retention_months * stored.per_request
    disk_gb = (history + cardholders * stored.per_cardholder) / room / 1e9
    for_disk = max(1, math.ceil(disk_gb / demand.node_disk_gb))

    def cores(point: CostPoint) -> dict[str, float]:
        return {
            role: cost.cores_at(peak / room) / model.usable for role, cost in point.costs.items()
        }

    def counts(point: CostPoint) -> tuple[int, int, int]:
        """Returns the API processes, the workers that CPU needs, and the workers."""
        needed = cores(point)
        for_cpu = max(1, math.ceil(needed["worker"] / demand.node_cores))
        workers = max(for_cpu, for_disk)
        # A worker has one busy backend for each API process.
        return math.ceil(max(needed["api"], needed["worker"] / workers)), for_cpu, workers

    point = model.point_like(lambda point: peak / room / math.prod(counts(point)[::2]))
    (apis, for_cpu, workers), needed = counts(point), cores(point)
    jobs = max(1, math.ceil(needed.get("jobs", 0)))
    shards = max(FIRST_SHARDS, 2 ** math.ceil(math.log2(workers * SHARDS_PER_WORKER)))
    processes, wal = apis + jobs, footprint.wal_bytes_per_request
    # A query through the coordinator opens a connection from there to each worker.
    connections = processes * (CONNECTIONS_PER_NODE + QUERY_CONNECTIONS) + SPARE_CONNECTIONS
    sizing = Sizing(
        demand=demand,
        cardholders=cardholders,
        peak_purchases_per_second=math.ceil(purchases),
        peak_requests_per_second=math.ceil(peak),
        costs_from_rate=point.per_second,
        api_processes=apis,
        job_processes=jobs,
        workers=workers,
        workers_for_cpu=for_cpu,
        workers_for_disk=for_disk,
        worker_cores_at_peak=round(point.costs["worker"].cores_at(peak), 1),
        shards=shards,
        connections_per_node=connections,
        disk_gb=math.ceil(disk_gb),
        disk_gb_per_worker=math.ceil(disk_gb / workers),
        further_gb_per_year=math.ceil(monthly * 12 * stored.kept_per_request / 1e9),
        wal_mb_per_second=(
            round(peak * wal / workers / 1e6, 1),
            round((peak * wal + purchases * PAGE_IMAGE_BYTES) / workers / 1e6, 1),
        ),
        fixed_limits=[],
        cautions=[],
    )
    coordinator = needed.get("coordinator")
    if coordinator is not None:
        # Its idle load grows with the processes, which read the shard map, and with the shards,
        # which the jobs poll.
        measured = model.topology
        times = max(processes / (measured.api_processes + 1), shards / measured.shards)
        coordinator += point.costs["coordinator"].idle_cores * max(0, times - 1)
    sizing.fixed_limits = _fixed_limits(sizing, footprint, coordinator)
    sizing.cautions = _cautions(sizing, model)
    return sizing


def _fixed_limits(
    sizing: Sizing, footprint: Footprint, coordinator: float | None
) -> list[FixedLimit]:
    node_cores, connections = sizing.demand.node_cores, sizing.connections_per_node
    limits = [
        FixedLimit(
            "Connections",
            round(connections / footprint.max_connections, 2),
            f"Every process has pools to every node. In a stall they can grow to {connections:,}, "
            f"and max_connections was {footprint.max_connections:,}.",
        )
    ]
    if coordinator is not None:
        limits.append(
            FixedLimit(
                "The coordinator's CPU",
                round(coordinator / node_cores, 2),
                f"There is only one, and it needs about {coordinator:,.1f} of {node_cores} cores.",
            )
        )
    return sorted(limits, key=lambda limit: -limit.ratio)


def _cautions(sizing: Sizing, model: Model) -> list[str]:
    measured, cautions = model.topology, []
    if (times := sizing.peak_requests_per_second / model.points[-1].per_second) > 1:
        cautions.append(
            f"The peak is {times:,.1f} times the highest measured rate. It assumes cores as fast "
            "as these, and indexes that fit in memory."
        )
    if sizing.workers > 1 and not measured.shards:
        cautions.append("The costs are plain PostgreSQL's. Citus costs more: measure it.")
    if sizing.workers == 1 and measured.shards:
        cautions.append("One node is enough, so one plain PostgreSQL would do, with less CPU.")
    if measured.shards and sizing.shards > measured.shards:
        cautions.append(
            f"A write costs more with each shard. The costs are of {measured.shards} shards, and "
            f"{sizing.shards:,} will need more CPU."
        )
    queue_rate = sizing.peak_requests_per_second / sizing.api_processes / sizing.workers
    if (
        sizing.workers > 1
        and queue_rate < (slowest := model.points[0].per_second / measured.queues) / 2
    ):
        cautions.append(
            f"An API process would send a worker {queue_rate:,.0f} requests a second, and the "
            f"least measured was {slowest:,.0f}. Smaller batches cost more, so measure from a "
            "lower --rate."
        )
    cache = DatabaseSettings.model_fields["card_cache_size"].default
    if sizing.cardholders > cache:
        cautions.append(
            f"A process remembers {cache:,} cards by default, and every other costs a lookup. "
            "Raise BOLSO_CARD_CACHE_SIZE, or measure with it at 0."
        )
    return cautions
