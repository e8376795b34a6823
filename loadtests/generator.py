"""Purchases on a schedule, over bare sockets, so that the generator takes little of the machine."""

import random
import selectors
import socket
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import accumulate

from httptools import HttpResponseParser
from pydantic import HttpUrl

from loadtests.workload import (
    MERCHANT_CUMULATIVE_WEIGHTS,
    MERCHANTS,
    BenchmarkError,
    Tally,
    purchase_template,
)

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


def send_all(api: HttpUrl, company: str, cards: Sequence[int]) -> Tally:
    """Exactly one purchase for each item of `cards`, as fast as they are answered."""
    return _send(api, company, cards, [0.0] * len(cards), BULK_CONNECTIONS).tally


def send_paced(api: HttpUrl, company: str, cards: int, rate: float, seconds: float) -> Timings:
    """An open loop: Poisson arrivals that don't slow down when the API does."""
    count = max(1, round(rate * seconds))
    due = list(accumulate(random.expovariate(rate) for _ in range(count)))
    return _send(api, company, random.choices(range(1, cards + 1), k=count), due, PACED_CONNECTIONS)


class _Connection:
    def __init__(self, link: socket.socket) -> None:
        self._link = link
        self._parser = HttpResponseParser(self)
        self._body = b""
        self._complete = False
        self.due = 0.0

    def send(self, request: str, due: float) -> None:
        self._body, self._complete, self.due = b"", False, due
        self._link.sendall(request.encode())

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
    api: HttpUrl, company: str, cards: Sequence[int], due: Sequence[float], connections: int
) -> Timings:
    timings = Timings()
    head, body = purchase_template(api, company, timings.tally)
    merchants = random.choices(
        range(1, MERCHANTS + 1), cum_weights=MERCHANT_CUMULATIVE_WEIGHTS, k=len(cards)
    )
    requests: deque[tuple[float, str]] = deque()
    for number, (moment, card, merchant) in enumerate(zip(due, cards, merchants, strict=True), 1):
        content = body % (number, card, merchant)
        requests.append((moment, head % (number, len(content)) + content))
    try:
        with ExitStack() as stack:
            selector = stack.enter_context(selectors.DefaultSelector())
            for _ in range(min(connections, len(requests))):
                address = ((api.host or "").strip("[]"), api.port or 80)
                link = stack.enter_context(socket.create_connection(address, TIMEOUT_SECONDS))
                selector.register(link, selectors.EVENT_READ, _Connection(link))
            _exchange(selector, requests, timings)
    except OSError as error:
        raise BenchmarkError(f"A socket to {api} failed: {error}") from None
    timings.tally.approved = len(timings.until_answered)
    return timings


def _exchange(
    selector: selectors.BaseSelector, requests: deque[tuple[float, str]], timings: Timings
) -> None:
    # Used in turn, so that none idles until the API closes it.
    idle: deque[_Connection] = deque(key.data for key in selector.get_map().values())
    total, start = len(requests), time.perf_counter()

    def clock() -> float:
        return time.perf_counter() - start

    while len(timings.until_answered) < total:
        while requests and idle and requests[0][0] <= clock():
            due, request = requests.popleft()
            timings.until_sent.append(clock() - due)
            idle.popleft().send(request, due)
        can_send = requests and idle
        ready = selector.select(requests[0][0] - clock() if can_send else TIMEOUT_SECONDS)
        if not ready and not can_send:
            raise TimeoutError(f"no answer in {TIMEOUT_SECONDS} s")
        for key, _ in ready:
            if key.data.receive():
                timings.until_answered.append(clock() - key.data.due)
                idle.append(key.data)
