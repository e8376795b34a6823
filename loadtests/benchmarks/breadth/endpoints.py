"""A row for each endpoint: the median of requests sent one at a time, each about another wallet."""

import json
import random
import statistics
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from app.local.company import CNPJ, made_up_cpf
from loadtests.benchmarks.breadth.bench import Bench, Figure, Scenario, fresh_id
from loadtests.benchmarks.breadth.picks import NEWCOMERS, Pick, enrolment_file, funding_file

MOST_REQUESTS, FEWEST_REQUESTS, ROW_SECONDS = 40, 3, 0.6
# Rows of a file or items of an order, so few that the smallest ledger's employer has them.
FILE_ROWS = 100
# It has the long history, and its employer has the most employees.
FIRST_WALLET = 1

WALLET, EMPLOYER = "/v1/wallets/{wallet_id}", "/v1/employers/{employer_id}"
MERCHANT, SETTLEMENT = "/v1/merchants/{merchant_id}", "/v1/settlements/{settlement_id}"
ORDERS, CARD = f"{EMPLOYER}/funding-orders", "/v1/cards/{card_token}"
TRANSACTION, TRIAL_BALANCE = "/v1/transactions/{transaction_id}", "/v1/reports/trial-balance"


def _row(
    name: str,
    body: Callable[[Pick], object] = lambda _: None,
    *,
    query: str = "",
    number: int | None = None,
    work: Callable[[bytes], int] | None = None,
    fresh_seconds: float = 0,
    **instead: str,
) -> Scenario:
    """`instead` replaces names in the path. An answer is cached for `fresh_seconds`."""
    method, path = name.partition(",")[0].split()
    for part, other in instead.items():
        path = path.replace(f"{{{part}}}", other)

    def measure(bench: Bench) -> Iterator[Figure]:
        def send() -> tuple[bytes, float]:
            pick = Pick(bench, number)
            return bench.request(method, f"{path}?{query}".format_map(pick).rstrip("?"), body(pick))

        bench.start_worker()
        send()
        deadline, seconds = time.monotonic() + ROW_SECONDS, list[float]()
        while len(seconds) < (MOST_REQUESTS if time.monotonic() < deadline else FEWEST_REQUESTS):
            time.sleep(fresh_seconds)
            answer, taken = send()
            seconds.append(taken)
        bench.let_worker_finish()
        yield Figure(round(statistics.median(seconds) * 1000, 2), work=work and work(answer))

    return Scenario("api", (name,), measure)


def _count_of(field: str) -> Callable[[bytes], int]:
    return lambda answer: len(json.loads(answer)[field])


def _named(**fields: object) -> dict[str, object]:
    return {"external_id": fresh_id(), **fields}


def _order(pick: Pick) -> dict[str, object]:
    cpfs = map(made_up_cpf, pick.colleagues(FILE_ROWS))
    return _named(items=[{"cpf": cpf, "pocket": "food", "amount": 100} for cpf in cpfs])


def _employee(pick: Pick) -> dict[str, object]:
    cpf = made_up_cpf(random.choice(NEWCOMERS))
    return _named(employer_id=pick.employer_id, name="Titular", cpf=cpf)


_LEGS = [
    {"account": "corrections", "side": "debit", "amount": 1},
    {"account": "pocket:free:available", "side": "credit", "amount": 1},
]
# So that the settlements that it asks for cost the later rows nothing.
_BEFORE_ANY_PURCHASE = datetime(2001, 1, 1, tzinfo=UTC)

ENDPOINTS = [
    _row("POST /v1/authorizations", Pick.sale),
    _row("POST /v1/authorizations, long history", Pick.sale, number=FIRST_WALLET),
    _row("POST /v1/captures", lambda p: p.sale(original_external_id=p.authorized(capture=False))),
    _row("POST /v1/reversals", lambda p: p.message(original_external_id=p.authorized())),
    _row("POST /v1/refunds", lambda p: p.sale(original_external_id=p.authorized())),
    _row("POST /v1/chargebacks", lambda p: p.message(original_external_id=p.authorized())),
    _row(f"GET {WALLET}"),
    _row(f"GET {WALLET}/balances"),
    _row(f"GET {WALLET}/balances/cached"),
    _row(f"GET {WALLET}/balances, in the past", query="at={instant}"),
    _row(f"GET {WALLET}/balances, past of long history", query="at={instant}", number=FIRST_WALLET),
    _row(f"GET {WALLET}/statement", query="limit=10"),
    _row(f"GET {WALLET}/statement, long history", query="limit=10", number=FIRST_WALLET),
    _row(
        f"GET {WALLET}/statement, its last page",
        query="limit=10&cursor={oldest_page}",
        number=FIRST_WALLET,
    ),
    _row(f"GET {WALLET}/events", query="limit=10"),
    _row(f"GET {TRANSACTION}"),
    _row(
        f"POST {TRANSACTION}/reversal",
        lambda _: _named(reason="Benchmark"),
        transaction_id="{new_transaction}",
    ),
    _row(f"POST {WALLET}/adjustments", lambda _: _named(reason="Benchmark", legs=_LEGS)),
    _row("GET /v1/suspense"),
    _row(f"GET {CARD}"),
    _row(f"PATCH {CARD}", lambda _: {"status": "blocked"}, card_token="{new_card}"),
    _row(f"POST {WALLET}/cards", lambda _: {"card_token": fresh_id()}),
    _row("POST /v1/wallets", _employee),
    _row("POST /v1/employers", lambda _: _named(name="Empresa", cnpj=CNPJ)),
    _row(f"GET {EMPLOYER}"),
    _row(f"POST {EMPLOYER}/deposits", lambda _: _named(amount=1)),
    _row(f"GET {EMPLOYER}/wallets"),
    _row(f"GET {EMPLOYER}/wallets, by CPF", query="cpf={cpf}"),
    _row(f"GET {ORDERS}", query="limit=10"),
    _row(f"GET {ORDERS}/{{order_id}}"),
    _row("GET /v1/program"),
    _row("PUT /v1/program", Pick.program),
    _row(f"GET {SETTLEMENT}"),
    _row(f"GET {SETTLEMENT}/payouts", work=lambda answer: answer.count(b"\n") - 1),
    _row("GET /v1/settlements"),
    _row(f"GET {MERCHANT}/balance"),
    _row(f"GET {MERCHANT}/balance, the busiest", merchant_id="merchant-1"),
    _row(f"GET {MERCHANT}/statement"),
    _row(f"GET {MERCHANT}/statement, the busiest", merchant_id="merchant-1"),
    _row(f"GET {MERCHANT}/settlements"),
    _row(f"GET {TRIAL_BALANCE}", work=_count_of("accounts")),
    _row(
        f"GET {TRIAL_BALANCE}, in the past", query="at={day}T12:00:00Z", work=_count_of("accounts")
    ),
    _row("GET /v1/reports/daily, a closed day", query="date={day}", work=_count_of("totals")),
    _row("GET /v1/reports/daily, today", query="date={today}", work=_count_of("totals")),
    _row("GET /v1/cluster", fresh_seconds=1.5),
    _row("GET /metrics", fresh_seconds=1),
    *(_row(f"GET {path}") for path in ("/healthz", "/readyz", "/console", "/openapi.json")),
    _row(f"POST {EMPLOYER}/wallets/file", lambda _: enrolment_file(FILE_ROWS), number=FIRST_WALLET),
    _row(f"POST {ORDERS}", _order, number=FIRST_WALLET),
    _row(
        f"POST {ORDERS}/file",
        lambda pick: funding_file(pick.colleagues(FILE_ROWS)),
        query="external_id={external_id}",
        number=FIRST_WALLET,
    ),
    _row("POST /v1/settlements", lambda _: _named(until=_BEFORE_ANY_PURCHASE)),
]
