"""Purchases on a schedule, over bare sockets, so that the generator takes little of the machine."""

import math
import random
import selectors
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain, islice, takewhile
from typing import NamedTuple

from httptools import HttpResponseParser
from pydantic import HttpUrl

from loadtests.harness.errors import BenchmarkError
from loadtests.harness.workload import Tally, pick_merchant, purchase_template

TIMEOUT_SECONDS = 30
BULK_CONNECTIONS = 128
# Enough that a request waits for one only while the API is stalled.
PACED_CONNECTIONS = 512


@dataclass
class Timings:
    """Seconds, counted from the moment that each request was due."""

    tally: Tally = field(default_factory=Tally)
    until_sent: list[float] = field(default_factory=list)
    until_answered: list[float] = field(default_factory=list)
    # For each of those answers: its card, and when it was due, in seconds since `started`.
    cards: list[int] = field(default_factory=list)
    due: list[float] = field(default_factory=list)
    started: float = 0


class _Request(NamedTuple):
    due: float
    card: int
    text: str


def send_all(api: HttpUrl, company: str, cards: Sequence[int]) -> Tally:
    """Exactly one purchase for each item of `cards`, as fast as they are answered."""
    return _send(api, company, ((0.0, card) for card in cards), BULK_CONNECTIONS).tally


def send_flat_out(
    api: HttpUrl, company: str, cards: int, connections: int, seconds: float
) -> Tally:
    """A closed loop: each connection sends its next purchase when the last is answered."""

    def arrivals() -> Iterator[tuple[float, int]]:
        # From the first, which is asked for once the connections are open.
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            yield 0.0, random.randint(1, cards)

    return _send(api, company, arrivals(), connections).tally


def send_paced(api: HttpUrl, company: str, cards: int, rate: float, seconds: float) -> Timings:
    arrivals = islice(_poisson(cards, rate), max(1, round(rate * seconds)))
    return _send(api, company, arrivals, _connections_for(rate))


def send_until(
    api: HttpUrl, company: str, cards: int, rate: float, done: Callable[[], bool]
) -> Timings:
    """At least one, so that there is a latency to report."""
    endless = _poisson(cards, rate)
    arrivals = chain([next(endless)], takewhile(lambda _: not done(), endless))
    return _send(api, company, arrivals, _connections_for(rate))


def _connections_for(rate: float) -> int:
    """They take turns, and the API closes one that has been idle for over a minute."""
    return min(PACED_CONNECTIONS, math.ceil(rate * TIMEOUT_SECONDS))


def _poisson(cards: int, rate: float) -> Iterator[tuple[float, int]]:
    """An open loop: arrivals that don't slow down when the API does."""
    due = 0.0
    while True:
        due += random.expovariate(rate)
        yield due, random.randint(1, cards)


class _Connection:
    def __init__(self, link: socket.socket) -> None:
        self._link = link
        self._parser = HttpResponseParser(self)
        self._body = b""
        self._complete = False

    def send(self, request: _Request) -> None:
        self._body, self._complete, self.request = b"", False, request
        self._link.sendall(request.text.encode())

    def receive(self) -> bool:
        """Whether the approval is whole now."""
        if not (data := self._link.recv(65536)):
            raise ConnectionResetError("closed by the API")
        self._parser.feed_data(data)
        if self._complete and (status := self._parser.get_status_code()) != 201:
            body = self._body.decode(errors="replace")
            raise BenchmarkError(f"An answer was not an approval: {status} {body}")
        return self._complete

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        self._complete = True


def _send(
    api: HttpUrl, company: str, arrivals: Iterator[tuple[float, int]], connections: int
) -> Timings:
    """An arrival is when a purchase is due, and its card."""
    timings = Timings()
    head, body = purchase_template(api, company, timings.tally)

    def requests() -> Iterator[_Request]:
        for number, (due, card) in enumerate(arrivals, 1):
            content = body % (number, card, pick_merchant())
            yield _Request(due, card, head % (number, len(content)) + content)

    try:
        with ExitStack() as stack:
            selector = stack.enter_context(selectors.DefaultSelector())
            for _ in range(connections):
                address = ((api.host or "").strip("[]"), api.port or 80)
                link = stack.enter_context(socket.create_connection(address, TIMEOUT_SECONDS))
                selector.register(link, selectors.EVENT_READ, _Connection(link))
            _exchange(selector, requests(), timings)
    except OSError as error:
        raise BenchmarkError(f"A socket to {api} failed: {error}") from None
    timings.tally.approved = len(timings.until_answered)
    return timings


def _exchange(
    selector: selectors.BaseSelector, requests: Iterator[_Request], timings: Timings
) -> None:
    # Used in turn, so that none idles until the API closes it.
    idle: deque[_Connection] = deque(key.data for key in selector.get_map().values())
    timings.started, start = time.time(), time.perf_counter()

    def clock() -> float:
        return time.perf_counter() - start

    request = next(requests, None)
    while request or len(timings.until_answered) < len(timings.until_sent):
        while request and idle and request.due <= clock():
            timings.until_sent.append(clock() - request.due)
            idle.popleft().send(request)
            request = next(requests, None)
        ready = selector.select(request.due - clock() if request and idle else TIMEOUT_SECONDS)
        if not ready and not (request and idle):
            raise TimeoutError(f"no answer in {TIMEOUT_SECONDS} s")
        for key, _ in ready:
            if key.data.receive():
                answered = key.data.request
                timings.until_answered.append(clock() - answered.due)
                timings.due.append(answered.due)
                timings.cards.append(answered.card)
                idle.append(key.data)
