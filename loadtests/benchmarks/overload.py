"""`bolso load overload`: purchases that arrive several times as fast as the API can take them."""

import asyncio
import random
import time
from collections.abc import Iterator
from itertools import count

import msgspec
from pydantic import HttpUrl

from app.platform.server.accepting import allow_many_sockets
from loadtests.benchmarks.purchases import Purchases, Say
from loadtests.harness import seed
from loadtests.harness.database import connect_to_ledger, require_durable_commits
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.generator import Arrival, Generator, send_flat_out
from loadtests.harness.percentiles import percentile
from loadtests.harness.workload import MERCHANTS

TICK_SECONDS = 0.004
# These seconds are not counted. The queues fill, and the generator opens its connections.
WARM_UP_SECONDS = 2
MAX_CONNECTIONS = 12_000


class OverloadRound(msgspec.Struct):
    """Rates are for each second. Times are p50 and p99, and count from when a request was due."""

    peak: int
    offered: int
    approved: int
    share_of_peak: float
    refused: int
    # No connection was left for these, or theirs was lost.
    unsent: int
    approval_ms: list[int]
    refusal_ms: list[int]


def measure_overload(factor: float, seconds: int, rounds: int, say: Say) -> list[OverloadRound]:
    purchases, results = Purchases.at_named_api(say), []
    api, cards, connections = purchases.api, purchases.cards, purchases.connections
    allow_many_sockets()
    with connect_to_ledger() as ledger:
        require_durable_commits(ledger, "Bolso")
    say("Warming up.")
    purchases.tallies.append(send_flat_out(api, seed.NAME, cards, connections, seconds / 2))
    for number in range(1, rounds + 1):
        say(f"Round {number} of {rounds}.")
        began, flood = time.monotonic(), _Flood(api, seconds)
        at_peak = send_flat_out(api, seed.NAME, cards, connections, seconds)
        results.append(flood.measure(cards, at_peak.approved / (time.monotonic() - began), factor))
        purchases.tallies += [at_peak, flood.timings.tally]
    purchases.check_books()
    return results


class _Flood(Generator):
    """Sends each purchase when it is due, on a new connection if need be, and accepts a 503."""

    def __init__(self, api: HttpUrl, seconds: int) -> None:
        super().__init__(api, seed.NAME, connections=0)
        self._seconds, self._last_tick = seconds, 0.0
        self._latencies: dict[int | None, list[float]] = {201: [], 503: [], None: []}

    def measure(self, cards: int, peak: float, factor: float) -> OverloadRound:
        def arrivals() -> Iterator[Arrival]:
            for due in count(step=1 / (peak * factor)):
                if self._last_tick >= WARM_UP_SECONDS + self._seconds:
                    return
                yield due, random.randint(1, cards)

        self.run(arrivals())
        approved, refused, unsent = (len(each) / self._seconds for each in self._latencies.values())
        return OverloadRound(
            peak=round(peak),
            offered=round(peak * factor),
            approved=round(approved),
            share_of_peak=round(approved / peak, 2),
            refused=round(refused),
            unsent=round(unsent),
            approval_ms=[round(percentile(self._latencies[201], p) * 1000) for p in (50, 99)],
            refusal_ms=[round(percentile(self._latencies[503], p) * 1000) for p in (50, 99)],
        )

    async def send(self, number: int, arrival: Arrival) -> None:
        while arrival[0] > self._last_tick:
            await asyncio.sleep(TICK_SECONDS)
            self._last_tick = self.clock()
        if self.pool.in_flight < MAX_CONNECTIONS:
            self.submit(number, arrival, number % MERCHANTS + 1)
        else:
            self.record(number, arrival, None, b"")

    def record(self, number: int, arrival: Arrival, status: int | None, body: bytes) -> None:
        tally = self.timings.tally
        if status not in self._latencies:
            raise BenchmarkError(f"Neither an approval nor a 503: {body!r}")
        if status == 201:
            tally.approved += 1
        elif b"overloaded" not in body and b"queue is full" not in body:
            # Its outcome is unknown. The check of the books proves that the others moved no money.
            tally.unanswered.append(f"{tally.run}-{number}")
        if 0 <= (now := self.clock()) - WARM_UP_SECONDS < self._seconds:
            self._latencies[status].append(now - arrival[0])
