"""`bolso load reads`: whether a read takes longer on a wallet with a long history."""

import json
import time
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlencode

import msgspec

from app.identity.callers import Role
from app.identity.signer import sign_token
from app.ledger.ids import WALLET
from app.services import Services
from app.settings import SignerSettings
from loadtests import seed
from loadtests.api import named_api
from loadtests.company import Company
from loadtests.generator import TIMEOUT_SECONDS, send_all
from loadtests.percentiles import Percentiles
from loadtests.workload import TOKEN_HOURS, BenchmarkError

# The short history is exactly one page, so both wallets answer with as many lines.
PAGE = 10
LARGEST_PAGE = 1_000
WARM_UP_REQUESTS = 20
# Opening the wallet and registering its card, which move no money.
EVENTS_OFF_THE_STATEMENT = 2


class Read(msgspec.Struct):
    short: Percentiles
    long: Percentiles
    p50_ratio: float
    p99_ratio: float


class ReadsReport(msgspec.Struct):
    short_events: int
    long_events: int
    requests: int
    reads: dict[str, Read]


class _Cardholder:
    """Reads over `http.client`, which adds much less to a latency than httpx does."""

    def __init__(self, connection: HTTPConnection, wallet: str) -> None:
        self._connection = connection
        self._wallet = f"/v1/wallets/{wallet}"
        token = sign_token(
            SignerSettings(), Role.CARDHOLDER, "load-reader", wallet_id=wallet, hours=TOKEN_HOURS
        )
        self._headers = {"Authorization": f"Bearer {token}"}

    def get(self, path: str) -> bytes:
        self._connection.request("GET", path, headers=self._headers)
        answer = self._connection.getresponse()
        body = answer.read()
        if answer.status != 200:
            text = body.decode(errors="replace")
            raise BenchmarkError(f"GET {path} was answered {answer.status} {text}")
        return body

    def events(self) -> int:
        version: int = json.loads(self.get(self._path("balances")))["version"]
        return version - EVENTS_OFF_THE_STATEMENT

    def paths(self, events: int) -> dict[str, str]:
        """The last three go to the oldest end of the history, which is the hardest to reach."""
        cursor = None
        for skipped in range(0, events - PAGE, LARGEST_PAGE):
            limit = min(LARGEST_PAGE, events - PAGE - skipped)
            page = json.loads(self.get(self._path("statement", limit=limit, cursor=cursor)))
            cursor = page["next_cursor"]
        deep = self._path("statement", limit=PAGE, cursor=cursor)
        page = json.loads(self.get(deep))
        if len(page["data"]) != PAGE or page["data"][-1]["type"] != "funding":
            raise BenchmarkError(f"The statement of {self._wallet} does not have {events} lines.")
        oldest = page["data"][-1]
        return {
            "balance": self._path("balances"),
            "statement": self._path("statement", limit=PAGE),
            "deep_page": deep,
            "past_balance": self._path("balances", at=oldest["created_at"]),
            "transaction": f"/v1/transactions/{oldest['transaction_id']}",
        }

    def _path(self, resource: str, **query: Any) -> str:
        given = urlencode({name: value for name, value in query.items() if value is not None})
        return f"{self._wallet}/{resource}?{given}".rstrip("?")


def measure_reads(events: int, requests: int, say: Callable[[str], None]) -> ReadsReport:
    wallets = seed.on_made_up_ledger(lambda services: _open_wallets(services, [PAGE, events]))
    api = named_api(seed.READS_NAME)
    with closing(HTTPConnection(f"{api.host}:{api.port}", timeout=TIMEOUT_SECONDS)) as connection:
        holders = []
        for size, wallet in wallets.items():
            say(f"Making a wallet with {size:,} events")
            holder = _Cardholder(connection, wallet)
            missing = size - holder.events()
            # The API would close it as idle meanwhile. The next request reopens it.
            connection.close()
            send_all(api, seed.READS_NAME, [size] * missing)
            holders.append((holder, holder.paths(size)))
        reads = {}
        for name in holders[0][1]:
            say(f"Timing {name}")
            reads[name] = _time([(holder, paths[name]) for holder, paths in holders], requests)
    return ReadsReport(PAGE, events, requests, reads)


async def _open_wallets(services: Services, sizes: list[int]) -> dict[int, str]:
    """A wallet's number is the length of its history, so a later run finds it made."""
    company = Company(services, seed.READS_NAME)
    await company.open()
    await company.enrol(sizes)
    for size in sizes:
        await company.fund(range(size, size + 1), {"meal": seed.POCKET_CENTAVOS})
    await company.finish_orders()
    return {size: WALLET.format(company.wallet_id(size)) for size in sizes}


def _time(short_and_long: list[tuple[_Cardholder, str]], requests: int) -> Read:
    """The wallets take turns, so that the machine's noise falls on both."""
    seconds: list[list[float]] = [[], []]
    for _ in range(WARM_UP_REQUESTS + requests):
        for (holder, path), taken in zip(short_and_long, seconds, strict=True):
            started = time.perf_counter()
            holder.get(path)
            taken.append(time.perf_counter() - started)
    short, long = (Percentiles.of(taken[WARM_UP_REQUESTS:]) for taken in seconds)
    return Read(
        short, long, round(long.p50_ms / short.p50_ms, 2), round(long.p99_ms / short.p99_ms, 2)
    )
