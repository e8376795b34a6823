"""`bolso load overload`: purchases that arrive several times as fast as the API can take them."""

import asyncio
import random
import time
from collections.abc import Callable
from functools import partial

import msgspec
import uvloop
from pydantic import HttpUrl

from app.platform.server.accepting import allow_many_sockets
from loadtests.harness import seed
from loadtests.harness.api import named_api
from loadtests.harness.books import check_books
from loadtests.harness.connections import Links
from loadtests.harness.database import (
    connect_to_ledger,
    full_rate_connections,
    require_durable_commits,
)
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.generator import TIMEOUT_SECONDS, send_flat_out
from loadtests.harness.percentiles import Percentiles
from loadtests.harness.workload import MERCHANTS, Tally, purchase_template

TICK_SECONDS = 0.004
# Not counted: the queues fill, and the generator opens its connections.
WARM_UP_SECONDS = 2
MOST_CONNECTIONS = 12_000


class Round(msgspec.Struct):
    """Rates are for each second. Times count from when a request was due."""

    peak: int
    offered: int
    approved: int
    share_of_peak: float
    refused: int
    # For lack of connections, or lost with one.
    unsent: int
    approval_ms: tuple[int, int]
    refusal_ms: tuple[int, int]


def measure_overload(
    factor: float, seconds: int, rounds: int, say: Callable[[str], None]
) -> list[Round]:
    cards, api = seed.funded_cards(), named_api(seed.NAME)
    allow_many_sockets()
    with connect_to_ledger() as ledger:
        require_durable_commits(ledger, "Bolso")
    connections = full_rate_connections()
    say("Warming up.")
    tallies, results = [send_flat_out(api, seed.NAME, cards, connections, seconds / 2)], []
    for number in range(1, rounds + 1):
        say(f"Round {number} of {rounds}.")
        began = time.monotonic()
        tallies.append(send_flat_out(api, seed.NAME, cards, connections, seconds))
        flood = _Flood(api, cards, tallies[-1].approved / (time.monotonic() - began))
        results.append(uvloop.run(flood.run(factor, seconds)))
        tallies.append(flood.tally)
    with connect_to_ledger() as ledger:
        check_books(ledger, tallies)
    return results


class _Flood:
    """An open loop: each purchase is sent once, when it is due, whatever became of the others."""

    def __init__(self, api: HttpUrl, cards: int, peak: float) -> None:
        self.tally = Tally()
        self._head, self._body = purchase_template(api, seed.NAME, self.tally)
        self._links = Links((api.host or "").strip("[]"), api.port or 80)
        self._cards, self._peak = cards, peak
        self._connecting: set[asyncio.Task[None]] = set()
        self._seconds: dict[int | None, list[float]] = {201: [], 503: [], None: []}
        self._unexpected: bytes | None = None

    async def run(self, factor: float, seconds: int) -> Round:
        rate, start, sent = self._peak * factor, time.monotonic(), 0
        self._window = start + WARM_UP_SECONDS, start + WARM_UP_SECONDS + seconds
        while (now := time.monotonic()) < self._window[1]:
            while (due := start + sent / rate) <= now:
                self._send(sent := sent + 1, due)
            await asyncio.sleep(TICK_SECONDS)
        while (self._links.busy or self._connecting) and time.monotonic() < now + TIMEOUT_SECONDS:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        if self._unexpected or self._links.busy:
            raise BenchmarkError(f"Neither an approval nor a 503: {self._unexpected or 'a hang'!r}")
        self._links.close()
        approved, refused, unsent = (len(times) / seconds for times in self._seconds.values())
        return Round(
            round(self._peak),
            round(rate),
            round(approved),
            round(approved / self._peak, 2),
            round(refused),
            round(unsent),
            _median_and_p99(self._seconds[201]),
            _median_and_p99(self._seconds[503]),
        )

    def _send(self, number: int, due: float) -> None:
        body = self._body % (number, random.random() * self._cards + 1, number % MERCHANTS + 1)
        request = (self._head % (number, len(body)) + body).encode()
        listener, links = partial(self._note, number, due), self._links

        async def connect_and_send() -> None:
            try:
                (await links.connect()).send(request, listener)
            except OSError:
                listener(None, b"")

        if links.idle:
            links.idle.popitem()[0].send(request, listener)
        elif len(links.busy) + len(self._connecting) < MOST_CONNECTIONS:
            self._connecting.add(task := asyncio.create_task(connect_and_send()))
            task.add_done_callback(self._connecting.remove)
        else:
            listener(None, b"")

    def _note(self, number: int, due: float, status: int | None, body: bytes) -> None:
        if status == 201:
            self.tally.approved += 1
        elif status not in self._seconds:
            self._unexpected = body
            return
        elif b"overloaded" not in body and b"queue is full" not in body:
            # Its outcome is unknown. The check of the books shows that the others moved nothing.
            self.tally.unanswered.append(f"{self.tally.run}-{number}")
        if self._window[0] <= (now := time.monotonic()) < self._window[1]:
            self._seconds[status].append(now - due)


def _median_and_p99(seconds: list[float]) -> tuple[int, int]:
    found = Percentiles.of(seconds or [0])
    return round(found.p50_ms), round(found.p99_ms)
