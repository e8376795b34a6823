"""Bolso's own load generator. It sends purchases on a schedule, which wrk cannot do."""

import asyncio
import math
import random
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import uvloop
from pydantic import HttpUrl

from loadtests.harness.connections import ConnectionPool
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.workload import Tally, pick_merchant, purchase_template

TIMEOUT_SECONDS = 30
BULK_CONNECTIONS = 128
# With this many, a request waits for a connection only while the API is stalled.
PACED_CONNECTIONS = 512

# When a purchase is due, in seconds since the start, and the number of its card.
Arrival = tuple[float, int]


@dataclass
class Timings:
    """Seconds, counted from the moment that each request was due."""

    tally: Tally = field(default_factory=Tally)
    until_sent: list[float] = field(default_factory=list)
    until_answered: list[float] = field(default_factory=list)
    # The arrival of each answered request, in the order of `until_answered`.
    arrivals: list[Arrival] = field(default_factory=list)
    started: float = 0


def send_all(api: HttpUrl, company: str, cards: Iterable[int]) -> Tally:
    """Sends exactly one purchase for each item of `cards`, as fast as they are answered."""
    return Generator(api, company, BULK_CONNECTIONS).run((0.0, card) for card in cards).tally


def send_flat_out(
    api: HttpUrl, company: str, cards: int, connections: int, seconds: float
) -> Tally:
    """A closed loop: each connection sends its next purchase when the last is answered."""
    generator = Generator(api, company, connections)

    def arrivals() -> Iterator[Arrival]:
        while generator.clock() < seconds:
            yield 0.0, random.randint(1, cards)

    return generator.run(arrivals()).tally


def send_paced(api: HttpUrl, company: str, cards: int, rate: float, seconds: float) -> Timings:
    sent = count(1)
    return send_until(api, company, cards, rate, lambda: next(sent) >= round(rate * seconds))


def send_until(
    api: HttpUrl, company: str, cards: int, rate: float, done: Callable[[], bool]
) -> Timings:
    """An open loop with Poisson arrivals. It sends at least one purchase."""

    def arrivals() -> Iterator[Arrival]:
        due = 0.0
        while not (due and done()):
            due += random.expovariate(rate)
            yield due, random.randint(1, cards)

    # At a low rate there are fewer, since the API closes one that idles for over a minute.
    connections = min(PACED_CONNECTIONS, math.ceil(rate * TIMEOUT_SECONDS))
    return Generator(api, company, connections).run(arrivals())


class Generator:
    """Sends each purchase once it is due and a connection is free. Fails on any refusal."""

    def __init__(self, api: HttpUrl, company: str, connections: int) -> None:
        self.timings, self.pool = Timings(), ConnectionPool(api)
        self._api, self._connections = api, connections
        self._head, self._body = purchase_template(api, company, self.timings.tally)
        self._waiter: asyncio.Future[bool] | None = None
        self._failure: Exception | None = None

    def run(self, arrivals: Iterable[Arrival]) -> Timings:
        try:
            uvloop.run(self._run(arrivals))
        except OSError as error:
            raise BenchmarkError(f"A socket to {self._api} failed: {error}") from None
        return self.timings

    def clock(self) -> float:
        """Seconds since the connections were open."""
        return time.perf_counter() - self._start

    async def send(self, number: int, arrival: Arrival) -> None:
        due, _ = arrival
        while self.pool.in_flight >= self._connections:
            await self._wait_for_reply()
        while (early := due - self.clock()) > 0:
            await self._wait(early)
        self.timings.until_sent.append(self.clock() - due)
        self.submit(number, arrival, pick_merchant())

    def submit(self, number: int, arrival: Arrival, merchant: int) -> None:
        body = self._body % (number, arrival[1], merchant)
        request = (self._head % (number, len(body)) + body).encode()
        self.pool.submit(request, partial(self._on_reply, number, arrival))

    def record(self, number: int, arrival: Arrival, status: int | None, body: bytes) -> None:
        if status is None:
            raise ConnectionError(body.decode())
        if status != 201:
            text = body.decode(errors="replace")
            raise BenchmarkError(f"An answer was not an approval: {status} {text}")
        self.timings.tally.approved += 1
        self.timings.until_answered.append(self.clock() - arrival[0])
        self.timings.arrivals.append(arrival)

    async def _run(self, arrivals: Iterable[Arrival]) -> None:
        try:
            await self.pool.open(self._connections)
            self.timings.started, self._start = time.time(), time.perf_counter()
            for number, arrival in enumerate(arrivals, 1):
                await self.send(number, arrival)
            while self.pool.in_flight or self._failure:
                await self._wait_for_reply()
        finally:
            self.pool.close()

    def _on_reply(self, number: int, arrival: Arrival, status: int | None, body: bytes) -> None:
        """The event loop calls this, and would only log an exception."""
        try:
            self.record(number, arrival, status, body)
        except Exception as error:
            self._failure = self._failure or error
        self._wake(True)

    async def _wait_for_reply(self) -> None:
        if not await self._wait(TIMEOUT_SECONDS):
            raise TimeoutError(f"no answer in {TIMEOUT_SECONDS} s")

    async def _wait(self, seconds: float) -> bool:
        """Returns whether a reply ended the wait. `asyncio.timeout` would cost more CPU time."""
        if not self._failure:
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            # Rounded up, since uvloop would not wait at all for under half a millisecond.
            timer = loop.call_later(math.ceil(seconds * 1000) / 1000, self._wake, False)
            has_reply = await self._waiter
            timer.cancel()
        if self._failure:
            raise self._failure
        return has_reply

    def _wake(self, has_reply: bool) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(has_reply)
