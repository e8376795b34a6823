"""`bolso load relay`: whether the Kafka relay keeps up, and how fast it catches up."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from uuid import UUID

import msgspec
import psutil

from app.events.settings import KafkaSettings
from app.events.sinks.kafka import connection_options
from app.ledger.sweep import IDS
from loadtests.benchmarks.purchases import Purchases, Say
from loadtests.harness.database import (
    require_durable_commits,
    required_admin_url,
)
from loadtests.harness.deployment import extra_processes, wait_until_drained
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.kafka import built_in_brokers, end_offsets, timing_consumer
from loadtests.harness.percentiles import Percentiles
from sharding.connections import Connection, connect

SINK = "load-relay"
TOPIC = "bolso.load"
MEGABYTE = 2**20

_SINK_SETTINGS = {
    "BOLSO_KAFKA_TOPIC": TOPIC,
    "BOLSO_KAFKA_NAME": SINK,
    "BOLSO_WEBHOOK_URL": "",
    "BOLSO_REDIS_URL": "",
}
_REMOVE_SINK = f"UPDATE sinks SET removed_at = now() WHERE name = '{SINK}' AND removed_at IS NULL"
_LAG = "SELECT extract(epoch FROM now() - min(created_at)) FROM outbox"
# This follows the index. A count would cost the machine as much as the relay does.
_FIRST_ROW = "SELECT sink, wallet_id, sequence FROM outbox ORDER BY 1, 2, 3 LIMIT 1"
_REQUEUE = """
    INSERT INTO outbox (wallet_id, sequence, created_at)
    SELECT wallet_id, sequence, created_at FROM ledger_events WHERE wallet_id BETWEEN %s AND %s
"""


class Peak(msgspec.Struct):
    without_sink_per_second: int
    per_second: int
    # The age of the outbox's oldest event, at its worst and when the purchases ended.
    most_behind_seconds: float
    behind_at_end_seconds: float


class Delays(Percentiles):
    """From an event's time, which is just before its commit, until a consumer has it."""

    per_second: int
    events: int


class Backlog(msgspec.Struct):
    events: int
    seconds: float
    per_second: int
    # The worker's resident memory, at the end of each quarter of the time.
    megabytes: list[int]


class RelayReport(msgspec.Struct):
    brokers: str
    peak: Peak
    half_peak: Delays
    backlog: Backlog


def measure_relay(seconds: int, backlog: int, say: Say) -> RelayReport:
    given, url = KafkaSettings(), required_admin_url("This benchmark")
    if given.kafka_brokers and not given.on_loopback:
        raise BenchmarkError("BOLSO_KAFKA_BROKERS must be on loopback, or not set.")
    purchases = Purchases.at_named_api(say)
    with connect(url) as admin, ExitStack() as stack:
        require_durable_commits(admin, "Bolso")
        others = "SELECT FROM sinks WHERE removed_at IS NULL AND name <> %s"
        if admin.execute(others, [SINK]).rowcount:
            raise BenchmarkError("This ledger has sinks, which would get the benchmark's events.")
        brokers = given.kafka_brokers or stack.enter_context(built_in_brokers())[0]
        benchmark = _RelayBenchmark(admin, purchases, brokers)
        # An earlier run that was killed may have left the sink.
        admin.execute(_REMOVE_SINK)
        stack.callback(admin.execute, _REMOVE_SINK)

        purchases.warm_up()
        peak = benchmark.peak(seconds)
        delays = benchmark.delays(peak.without_sink_per_second // 2, seconds)
        cleared = benchmark.backlog(backlog)
    return RelayReport(given.kafka_brokers or "built into librdkafka", peak, delays, cleared)


class _RelayBenchmark:
    def __init__(self, admin: Connection, purchases: Purchases, brokers: str) -> None:
        self._admin, self._purchases, self._say = admin, purchases, purchases.say
        self._brokers = brokers
        self._kafka = connection_options(KafkaSettings(kafka_brokers=brokers))

    def peak(self, seconds: int) -> Peak:
        self._say("Purchases at full rate, with no sink")
        with self._worker(brokers=""):
            self._wait_until_empty()
            alone = self._purchases.at_full_rate(seconds)
        self._say("Purchases at full rate, with the relay")
        with self._worker(self._brokers):
            self._wait_until_empty()
            lags: list[float] = []
            rate = self._purchases.at_full_rate(seconds, lambda: lags.append(self._value(_LAG)))
            lags.append(self._value(_LAG))
            self._wait_until_empty()
        return Peak(round(alone), round(rate), round(max(lags), 2), round(lags[-1], 2))

    def delays(self, rate: int, seconds: int) -> Delays:
        self._say(f"Timing deliveries at {rate:,} purchases a second")
        with self._worker(self._brokers), timing_consumer(self._kafka, TOPIC) as delays_of:
            sent = self._purchases.at_rate(rate, seconds).tally.approved
            delays = Percentiles.of(delays_of(sent))
            self._wait_until_empty()
        return Delays(delays.p50_ms, delays.p99_ms, rate, sent)

    def backlog(self, wanted: int) -> Backlog:
        """The backlog is the ledger's own history, put back into the outbox."""
        with self._worker(self._brokers):
            while (total := int(self._value("SELECT sum(version) FROM wallets"))) < wanted:
                self._say(f"Buying until the ledger has {wanted:,} events. It has {total:,}")
                self._purchases.at_full_rate(min(30, 1 + (wanted - total) // 3000))
            self._wait_until_empty()
        events, first = 0, 0
        while events < wanted and first < IDS:
            # Wallet ids are spread evenly, so this range has a little more than what is missing.
            last = min(IDS - 1, first + IDS // total * (wanted - events + 1000))
            events += self._admin.execute(_REQUEUE, [UUID(int=first), UUID(int=last)]).rowcount
            first = last + 1

        self._say(f"Clearing a backlog of {events:,} events")
        before, memory = self._records(), list[int]()
        with self._worker(self._brokers) as worker:
            started = time.monotonic()
            self._wait_until_empty(lambda: memory.append(worker.memory_info().rss // MEGABYTE))
            seconds = time.monotonic() - started
        if (arrived := self._records() - before) < events:
            raise BenchmarkError(f"Kafka got only {arrived:,} of {events:,} events.")
        quarters = [memory[(len(memory) - 1) * quarter // 4] for quarter in range(1, 5)]
        return Backlog(events, round(seconds, 1), round(events / seconds), quarters)

    @contextmanager
    def _worker(self, brokers: str) -> Iterator[psutil.Process]:
        """With brokers, it returns once the worker's relay has claimed its wallets."""
        started = self._value("SELECT extract(epoch FROM now())")
        claimed = f"SELECT count(*) FROM relays WHERE seen_at > to_timestamp({started})"
        with extra_processes(sys.stderr) as extra:
            worker = extra.launch("worker", **_SINK_SETTINGS, BOLSO_KAFKA_BROKERS=brokers)
            if brokers:
                worker.wait_until(lambda: self._value(claimed), "its relay had started")
            yield psutil.Process(worker.process.pid)

    def _wait_until_empty(self, at_each_look: Callable[[], None] = lambda: None) -> None:
        def first_row() -> object:
            at_each_look()
            return self._admin.execute(_FIRST_ROW).fetchone()

        wait_until_drained(first_row, "the outbox empties. See `bolso events status`")

    def _records(self) -> int:
        return sum(partition.offset for partition in end_offsets(self._kafka, TOPIC))

    def _value(self, query: str) -> float:
        return float(self._admin.execute(query.encode()).fetchall()[0][0] or 0)
