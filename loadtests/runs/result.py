"""A run's report, as its JSON file has it."""

from datetime import datetime

from msgspec import Struct

from loadtests.harness.meters import Part
from loadtests.harness.percentiles import Latencies
from loadtests.runs.answers import Books
from loadtests.runs.protocol import Brief


class Moment(Struct):
    """One step of the charts. Latencies and failures go by when their requests were due."""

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


class Load(Struct):
    """Averages after the warm-up."""

    part: Part
    cores_used: float | None
    wal_bytes_per_second: float | None
    # From the first tenth of the run to its end.
    growth_mb: float | None
    samples: list[Sample]

    @property
    def busy(self) -> float:
        return (self.cores_used or 0) / self.part.cores if self.part.cores else 0


def strangers_share(loads: list[Load]) -> float:
    """Of this machine's cores, what other programs used. 0 if the database is elsewhere."""
    here = [load for load in loads if load.part.local]
    machines = [load for load in here if load.part.role == "machine"]
    if not machines or not any(load.part.role == "worker" for load in here):
        return 0
    ours = sum(load.cores_used or 0 for load in here if load.part.role != "machine")
    return machines[0].busy - ours / (machines[0].part.cores or 1)


class Mark(Struct):
    label: str
    from_second: float
    to_second: float


class Stored(Struct):
    """Bytes, with indexes."""

    per_request: float
    # The part of that which archiving leaves, since external ids never expire.
    kept_per_request: float
    per_cardholder: float


class Pace(Struct):
    """Of the generators."""

    lag_p99_ms: float
    # The share of a core that the busiest one used.
    busy: float
    unsent: int
    was_the_limit: bool


class RunReport(Struct, tag="run", kw_only=True):
    brief: Brief
    run: str
    started_at: datetime
    engine: str
    shards: int
    max_connections: int
    cards: int
    # These leave out the warm-up.
    seconds: float
    per_second: float
    latency: Latencies
    kinds: dict[str, Latencies]
    failures: dict[str, int]
    generator: Pace
    books: Books
    # The objectives that were missed, and anything else that went wrong but for the books.
    misses: list[str]
    passed: bool
    stored: Stored | None
    loads: list[Load]
    marks: list[Mark]
    timeline: list[Moment]
