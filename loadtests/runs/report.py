"""A run's report, as its JSON file has it. Fields keep their JSON names, so old reports open."""

from datetime import datetime

from msgspec import Struct, field

from loadtests.harness.meters import Part
from loadtests.harness.percentiles import Latencies
from loadtests.reports.page import Interval
from loadtests.runs.messages import RunOptions
from loadtests.runs.receipts import BooksCheck


class TimelinePoint(Struct):
    """One step of the charts. A latency or a failure counts in the step in which it was due."""

    second: float
    offered: float
    answered: float
    failed: float
    p50_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    max_ms: float | None


class Sample(Struct):
    second: float
    cores_used: float | None
    megabytes: float | None
    rows_per_second: float | None


class PartLoad(Struct):
    """What one process, node or machine used, on average after the warm-up."""

    part: Part
    cores_used: float | None
    wal_bytes_per_second: float | None
    # From the first tenth of the run to its end.
    growth_mb: float | None
    samples: list[Sample]

    @property
    def busy(self) -> float:
        return (self.cores_used or 0) / self.part.cores if self.part.cores else 0


def shared_machine(loads: list[PartLoad]) -> PartLoad | None:
    """The load of this machine, if the database runs on it too."""
    if any(load.part.role == "worker" and load.part.local for load in loads):
        return next((load for load in loads if load.part.role == "machine"), None)
    return None


class StorageCost(Struct):
    """Bytes, with indexes."""

    per_request: float
    # The part of `per_request` that stays after archiving, since external ids never expire.
    kept_per_request: float
    per_cardholder: float


class GeneratorStats(Struct):
    lag_p99_ms: float
    # The share of a core that the busiest generator used.
    busy: float
    unsent: int
    was_the_limit: bool


class RunReport(Struct, tag="run", kw_only=True):
    options: RunOptions = field(name="brief")
    run: str
    started_at: datetime
    engine: str
    shards: int
    max_connections: int
    cards: int
    # The figures from here on leave out the warm-up.
    seconds: float
    per_second: float
    latency: Latencies
    kinds: dict[str, Latencies]
    failures: dict[str, int]
    generator: GeneratorStats
    books: BooksCheck
    # The objectives that were missed, and any other problem except those of the books.
    misses: list[str]
    passed: bool
    stored: StorageCost | None
    loads: list[PartLoad]
    # When the background work ran.
    intervals: list[Interval] = field(name="marks")
    timeline: list[TimelinePoint]
