"""Tills that buy and a clerk who funds. Each repeats a request until it is acknowledged."""

import json
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from itertools import count, pairwise
from threading import Event
from typing import Any

from pydantic import HttpUrl

from app.local.company import seeded_wallet
from app.platform.identity.callers import Role
from app.platform.identity.signer import sign_token
from app.platform.ids import EMPLOYER, WALLET
from app.platform.settings import SignerSettings
from loadtests.harness import seed
from loadtests.harness.database import connect_to_ledger
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.workload import CENTAVOS, pick_merchant
from sharding.local.ports import HOST

CARDS = 40
ORDERS_PER_SECOND = 2
ITEMS_PER_ORDER = 6
TIMEOUT_SECONDS = 5
RETRY_SECONDS = 0.25
PATIENCE_SECONDS = 240

_STORED = "SELECT external_id FROM ledger_events WHERE type IN ('purchase', 'funding_order')"


@dataclass
class Client:
    name: str
    path: str
    body: Callable[[], dict[str, Any]]
    per_second: float
    # When each external id was acknowledged, in order.
    acknowledged: dict[str, float] = field(default_factory=dict)

    def moments(self) -> list[float]:
        return list(self.acknowledged.values())

    def longest_pause(self, since: float) -> float:
        pauses = (b - max(a, since) for a, b in pairwise(self.moments()) if b > since)
        return max(pauses, default=0)


class Clients:
    def __init__(self, api: HttpUrl, purchases_per_second: float) -> None:
        self.api = api
        self._token = sign_token(SignerSettings(), Role.ADMIN, "drill")
        self._stop = Event()
        self._running: list[Future[None]] = []
        self.tills = [
            Client(
                f"till{card}", "/v1/authorizations", _purchase(card), purchases_per_second / CARDS
            )
            for card in range(1, CARDS + 1)
        ]
        employer = f"/v1/employers/{EMPLOYER.format(EMPLOYER.derive(seed.NAME))}"
        self.clerk = Client("clerk", f"{employer}/funding-orders", _order, ORDERS_PER_SECOND)
        self._all = [*self.tills, self.clerk]
        self._deposits = f"{employer}/deposits"

    @contextmanager
    def running(self) -> Iterator[None]:
        self._send(self._deposits, {"external_id": "drill", "amount": 10**9})
        with ThreadPoolExecutor(len(self._all)) as threads:
            self._running = [threads.submit(self._run, client) for client in self._all]
            try:
                yield
            finally:
                self._stop.set()
        for thread in self._running:
            thread.result()

    def wait_until_served(self) -> None:
        """Until each has had an answer to a request that it began from now on."""
        wanted = [len(client.acknowledged) + 2 for client in self._all]
        deadline = time.monotonic() + PATIENCE_SECONDS
        while any(len(c.acknowledged) < n for c, n in zip(self._all, wanted, strict=True)):
            for thread in filter(Future.done, self._running):
                thread.result()
            if time.monotonic() > deadline:
                raise BenchmarkError(f"Service was not back after {PATIENCE_SECONDS} seconds.")
            time.sleep(0.1)

    def pauses(self, since: float) -> tuple[float, float]:
        """The longest that any till, and that the clerk, went with no acknowledgement."""
        longest = max(till.longest_pause(since) for till in self.tills)
        return round(longest, 1), round(self.clerk.longest_pause(since), 1)

    def audit(self) -> tuple[int, list[float], int]:
        """How many writes were acknowledged, when those were that the ledger lacks, and doubles."""
        told = {name: at for client in self._all for name, at in dict(client.acknowledged).items()}
        with connect_to_ledger() as ledger:
            stored = Counter(name for (name,) in ledger.execute(_STORED))
        lost = [at for name, at in told.items() if name not in stored]
        return len(told), lost, stored.total() - len(stored)

    def _run(self, client: Client) -> None:
        due = time.monotonic() + random.random() / client.per_second
        for number in count(1):
            self._stop.wait(due - time.monotonic())
            due, name = time.monotonic() + 1 / client.per_second, f"{client.name}-{number}"
            if not self._send(client.path, {"external_id": name, **client.body()}):
                return
            client.acknowledged[name] = time.monotonic()

    def _send(self, path: str, body: dict[str, Any]) -> bool:
        """False if the drill ended first."""
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        while not self._stop.is_set():
            try:
                with closing(HTTPConnection(HOST, self.api.port, TIMEOUT_SECONDS)) as link:
                    link.request("POST", path, json.dumps(body), headers)
                    answer = link.getresponse()
                    status, words = answer.status, answer.read().decode()
            except (OSError, HTTPException):
                status = 503
            if status < 300:
                return True
            if status != 503:
                raise BenchmarkError(f"{path} answered {status} {words}")
            self._stop.wait(RETRY_SECONDS)
        return False


def _purchase(card: int) -> Callable[[], dict[str, Any]]:
    fixed = {"card_token": f"{seed.NAME}-{card}", "amount": CENTAVOS, "mcc": "5812"}
    return lambda: {**fixed, "merchant_id": f"merchant-{pick_merchant()}"}


def _order() -> dict[str, Any]:
    cards = random.sample(range(1, CARDS + 1), ITEMS_PER_ORDER)
    wallets = (WALLET.format(seeded_wallet(seed.NAME, card)) for card in cards)
    return {"items": [{"wallet_id": name, "pocket": "free", "amount": 100} for name in wallets]}
