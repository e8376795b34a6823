"""`bolso load relay`: whether the Kafka relay keeps up, and how fast it catches up."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from uuid import UUID

import msgspec
import psutil
from pydantic import HttpUrl

from app.events.errors import require_extra
from app.events.settings import KafkaSettings
from app.ledger.sweep import IDS
from app.local.deployment import BOLSO
from loadtests.harness import seed
from loadtests.harness.api import named_api
from loadtests.harness.database import (
    Connection,
    full_rate_connections,
    require_durable_commits,
    required_admin_url,
)
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.generator import send_all, send_paced
from loadtests.harness.percentiles import Percentiles
from loadtests.harness.wrk import run_wrk
from sharding.connections import connect
from sharding.local.children import stop_processes

SINK = "load-relay"
TOPIC = "bolso.load"
STALL_SECONDS = 120
MEGABYTE = 2**20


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


def measure_relay(seconds: int, backlog: int, say: Callable[[str], None]) -> RelayReport:
    require_extra("kafka", "confluent_kafka", "This benchmark")
    from loadtests.harness.kafka import built_in_brokers

    given, url = KafkaSettings(), required_admin_url("This benchmark")
    if given.kafka_brokers and not given.on_loopback:
        raise BenchmarkError("BOLSO_KAFKA_BROKERS must be on loopback, or not set.")
    cards, api = seed.funded_cards(), named_api(seed.NAME)
    with ExitStack() as stack:
        admin = stack.enter_context(connect(url))
        require_durable_commits(admin, "Bolso")
        others = "SELECT FROM sinks WHERE removed_at IS NULL AND name <> %s"
        if admin.execute(others, [SINK]).rowcount:
            raise BenchmarkError("This ledger has sinks, which would get the benchmark's events.")
        brokers = given.kafka_brokers or stack.enter_context(built_in_brokers())[0]
        bench = _Bench(admin, api, cards, brokers)
        stack.callback(bench.remove_sink)
        bench.remove_sink()

        say(f"Warming up, with a purchase on each of {cards:,} cards")
        send_all(api, seed.NAME, range(1, cards + 1))
        peak = bench.peak(seconds, say)
        rate = peak.without_sink_per_second // 2
        say(f"Timing deliveries at {rate:,} purchases a second")
        delays = bench.delays(rate, seconds)
        cleared = bench.backlog(backlog, say)
    return RelayReport(given.kafka_brokers or "built into librdkafka", peak, delays, cleared)


class _Bench:
    def __init__(self, admin: Connection, api: HttpUrl, cards: int, brokers: str) -> None:
        from app.events.sinks.kafka import connection_options

        self._admin, self._api, self._cards = admin, api, cards
        self._connections = full_rate_connections()
        self._kafka = connection_options(KafkaSettings(kafka_brokers=brokers))
        self._settings = {
            **{"BOLSO_KAFKA_BROKERS": brokers, "BOLSO_KAFKA_TOPIC": TOPIC},
            **{"BOLSO_KAFKA_NAME": SINK, "BOLSO_WEBHOOK_URL": "", "BOLSO_REDIS_URL": ""},
        }

    def remove_sink(self) -> None:
        update = "UPDATE sinks SET removed_at = now() WHERE name = %s AND removed_at IS NULL"
        self._admin.execute(update, [SINK])

    def peak(self, seconds: int, say: Callable[[str], None]) -> Peak:
        say("Purchases at full rate, with no sink")
        with self._worker(BOLSO_KAFKA_BROKERS=""):
            self._wait_until_empty()
            alone, _ = run_wrk(self._api, self._cards, seconds, self._connections)
        say("Purchases at full rate, with the relay")
        with self._relay():
            self._wait_until_empty()
            lags: list[float] = []
            rate, _ = run_wrk(
                self._api,
                self._cards,
                seconds,
                self._connections,
                lambda: lags.append(self._behind()),
            )
            lags.append(self._behind())
            self._wait_until_empty()
        return Peak(round(alone), round(rate), round(max(lags), 2), round(lags[-1], 2))

    def delays(self, rate: int, seconds: int) -> Delays:
        from loadtests.harness.kafka import timing_consumer

        with self._relay(), timing_consumer(self._kafka, TOPIC) as delays_of:
            sent = send_paced(self._api, seed.NAME, self._cards, rate, seconds).tally.approved
            delays = Percentiles.of(delays_of(sent))
            self._wait_until_empty()
        return Delays(delays.p50_ms, delays.p99_ms, rate, sent)

    def backlog(self, wanted: int, say: Callable[[str], None]) -> Backlog:
        """The backlog is the ledger's own history, put back into the outbox."""
        with self._relay():
            while (total := self._value("SELECT sum(version) FROM wallets")) < wanted:
                say(f"Buying until the ledger has {wanted:,} events. It has {total:,.0f}")
                run_wrk(
                    self._api,
                    self._cards,
                    min(30, 1 + int(wanted - total) // 3000),
                    self._connections,
                )
            self._wait_until_empty()
        events, last = 0, -1
        while events < wanted and last < IDS - 1:
            first, last = (
                last + 1,
                min(IDS - 1, last + IDS // int(total) * (wanted - events + 1000)),
            )
            events += self._admin.execute(
                "INSERT INTO outbox (wallet_id, sequence, created_at)"
                " SELECT wallet_id, sequence, created_at FROM ledger_events"
                " WHERE wallet_id BETWEEN %s AND %s",
                [UUID(int=first), UUID(int=last)],
            ).rowcount

        say(f"Clearing a backlog of {events:,} events")
        before, memory = self._records(), list[int]()
        with self._relay() as worker:
            started = time.monotonic()
            self._wait_until_empty(lambda: memory.append(worker.memory_info().rss // MEGABYTE))
            seconds = time.monotonic() - started
        if (arrived := self._records() - before) < events:
            raise BenchmarkError(f"Kafka got only {arrived:,} of {events:,} events.")
        quarters = [memory[(len(memory) - 1) * quarter // 4] for quarter in range(1, 5)]
        return Backlog(events, round(seconds, 1), round(events / seconds), quarters)

    @contextmanager
    def _worker(self, **settings: str) -> Iterator[psutil.Process]:
        command, environment = (
            [*BOLSO, "worker"],
            os.environ | self._settings,
        )
        with subprocess.Popen(command, env=environment | settings, stdout=sys.stderr) as worker:
            process = psutil.Process(worker.pid)
            try:
                yield process
            finally:
                stop_processes([process])

    @contextmanager
    def _relay(self) -> Iterator[psutil.Process]:
        """From the moment that it has claimed its share."""
        started = self._value("SELECT extract(epoch FROM now())")
        claimed = f"SELECT count(*) FROM relays WHERE seen_at > to_timestamp({started})"
        with self._worker() as worker:
            deadline = time.monotonic() + STALL_SECONDS
            while not self._value(claimed):
                if time.monotonic() > deadline:
                    raise BenchmarkError("The benchmark's own `bolso worker` did not start.")
                time.sleep(0.05)
            yield worker

    def _wait_until_empty(self, at_each_look: Callable[[], None] = lambda: None) -> None:
        # In index order, since a count would cost the machine as much as the relay does.
        query = "SELECT sink, wallet_id, sequence FROM outbox ORDER BY 1, 2, 3 LIMIT 1"
        head, deadline = None, 0.0
        at_each_look()
        while row := self._admin.execute(query).fetchone():
            if row != head:
                head, deadline = row, time.monotonic() + STALL_SECONDS
            elif time.monotonic() > deadline:
                raise BenchmarkError("The outbox does not empty. See `bolso events status`.")
            time.sleep(0.5)
            at_each_look()

    def _behind(self) -> float:
        return self._value("SELECT extract(epoch FROM now() - min(created_at)) FROM outbox")

    def _records(self) -> int:
        from loadtests.harness.kafka import end_offsets

        return sum(partition.offset for partition in end_offsets(self._kafka, TOPIC))

    def _value(self, query: str) -> float:
        return float(self._admin.execute(query.encode()).fetchall()[0][0] or 0)
