"""A row for each endpoint: the median of requests sent one at a time, each about another wallet."""

import json
import random
import statistics
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from app.local.company import CNPJ, made_up_cpf
from loadtests.benchmarks.breadth.cases import Case
from loadtests.benchmarks.breadth.inputs import (
    NEWCOMERS,
    Inputs,
    enrolment_file,
    fresh_id,
    funding_file,
    with_new_id,
)
from loadtests.benchmarks.breadth.ledger import Figure, RunningLedger
from loadtests.benchmarks.breadth.population import FIRST_EMPLOYEE
from loadtests.harness.client import Reply

MOST_REQUESTS, FEWEST_REQUESTS, ROW_SECONDS = 40, 3, 0.6
# The rows of a file, or the items of an order. The smallest ledger has this many employees.
FILE_ROWS = 100

WALLET, EMPLOYER = "/v1/wallets/{wallet_id}", "/v1/employers/{employer_id}"
MERCHANT, SETTLEMENT = "/v1/merchants/{merchant_id}", "/v1/settlements/{settlement_id}"
ORDERS, CARD = f"{EMPLOYER}/funding-orders", "/v1/cards/{card_token}"
TRANSACTION, TRIAL_BALANCE = "/v1/transactions/{transaction_id}", "/v1/reports/trial-balance"

_WORK_FOR_THE_WORKER = (
    "SELECT 1 FROM requests WHERE due_at < now() LIMIT 1",
    "SELECT 1 FROM funding_pages WHERE credited_at IS NULL LIMIT 1",
)


def _row(
    name: str,
    body: Callable[[Inputs], object] = lambda _: None,
    *,
    query: str = "",
    employee: int | None = None,
    work: Callable[[bytes], int] | None = None,
    cached_seconds: float = 0,
    **instead: str,
) -> Case:
    """`instead` replaces names in the path. The API reuses an answer for `cached_seconds`."""
    method, path = name.partition(",")[0].split()
    for part, other in instead.items():
        path = path.replace(f"{{{part}}}", other)

    def measure(ledger: RunningLedger) -> Iterator[Figure]:
        def send() -> Reply:
            inputs = Inputs(ledger, employee)
            target = f"{path}?{query}".format_map(inputs).rstrip("?")
            return ledger.client.expect(method, target, body(inputs))

        send()
        deadline, seconds = time.monotonic() + ROW_SECONDS, list[float]()
        while len(seconds) < (MOST_REQUESTS if time.monotonic() < deadline else FEWEST_REQUESTS):
            time.sleep(cached_seconds)
            reply = send()
            seconds.append(reply.seconds)
        ledger.wait_for_worker(
            lambda: not any(ledger.admin.execute(due).rowcount for due in _WORK_FOR_THE_WORKER)
        )
        yield Figure(round(statistics.median(seconds) * 1000, 2), work=work and work(reply.body))

    return Case("api", (name,), measure)


def _count_of(field: str) -> Callable[[bytes], int]:
    return lambda answer: len(json.loads(answer)[field])


def _order(inputs: Inputs) -> dict[str, object]:
    cpfs = map(made_up_cpf, inputs.colleagues(FILE_ROWS))
    return with_new_id(items=[{"cpf": cpf, "pocket": "food", "amount": 100} for cpf in cpfs])


def _employee(inputs: Inputs) -> dict[str, object]:
    cpf = made_up_cpf(random.choice(NEWCOMERS))
    return with_new_id(employer_id=inputs.employer_id, name="Titular", cpf=cpf)


_LEGS = [
    {"account": "corrections", "side": "debit", "amount": 1},
    {"account": "pocket:free:available", "side": "credit", "amount": 1},
]
# A settlement up to this time pays nobody, so it costs the later rows nothing.
_BEFORE_ANY_PURCHASE = datetime(2001, 1, 1, tzinfo=UTC)

ENDPOINTS = [
    _row("POST /v1/authorizations", Inputs.sale),
    _row("POST /v1/authorizations, long history", Inputs.sale, employee=FIRST_EMPLOYEE),
    _row("POST /v1/captures", lambda i: i.sale(original_external_id=i.authorized(capture=False))),
    _row("POST /v1/reversals", lambda i: i.message(original_external_id=i.authorized())),
    _row("POST /v1/refunds", lambda i: i.sale(original_external_id=i.authorized())),
    _row("POST /v1/chargebacks", lambda i: i.message(original_external_id=i.authorized())),
    _row("POST /v1/debits", lambda i: i.sale(original_external_id=i.authorized())),
    _row("POST /v1/credits", Inputs.sale),
    _row("POST /v1/balance-inquiries", lambda i: {"card_token": i.card_token, "mcc": "5812"}),
    _row(f"GET {WALLET}"),
    _row(f"GET {WALLET}/balances"),
    _row(f"GET {WALLET}/balances/cached"),
    _row(f"GET {WALLET}/balances, in the past", query="at={instant}"),
    _row(
        f"GET {WALLET}/balances, past of long history",
        query="at={instant}",
        employee=FIRST_EMPLOYEE,
    ),
    _row(f"GET {WALLET}/statement", query="limit=10"),
    _row(f"GET {WALLET}/statement, long history", query="limit=10", employee=FIRST_EMPLOYEE),
    _row(
        f"GET {WALLET}/statement, its last page",
        query="limit=10&cursor={oldest_page}",
        employee=FIRST_EMPLOYEE,
    ),
    _row(f"GET {WALLET}/events", query="limit=10"),
    _row(f"GET {WALLET}/events, by reference", query="reference=none"),
    _row(f"GET {TRANSACTION}"),
    _row(
        f"POST {TRANSACTION}/reversal",
        lambda _: with_new_id(reason="Benchmark"),
        transaction_id="{new_transaction}",
    ),
    _row(f"POST {WALLET}/adjustments", lambda _: with_new_id(reason="Benchmark", legs=_LEGS)),
    _row("GET /v1/suspense"),
    _row(f"GET {WALLET}/spendable", query="mcc=5812"),
    _row(f"GET {WALLET}/spendable, long history", query="mcc=5812", employee=FIRST_EMPLOYEE),
    _row(f"GET {WALLET}/cards"),
    _row(f"GET {WALLET}/cards, long history", employee=FIRST_EMPLOYEE),
    _row(f"GET {CARD}"),
    _row(f"PATCH {CARD}", lambda _: {"status": "blocked"}, card_token="{new_card}"),
    _row(f"POST {WALLET}/cards", lambda _: {"card_token": fresh_id()}),
    _row("POST /v1/wallets", _employee),
    _row("POST /v1/employers", lambda _: with_new_id(name="Empresa", cnpj=CNPJ)),
    _row("GET /v1/employers", query="limit=10"),
    _row("GET /v1/employers, by name", query="q={external_id}"),
    _row(f"GET {EMPLOYER}"),
    _row(f"PATCH {EMPLOYER}", lambda _: {"name": fresh_id()}),
    _row(f"POST {EMPLOYER}/deposits", lambda _: with_new_id(amount=1)),
    _row(
        f"POST {EMPLOYER}/deposits, with a reference",
        lambda _: with_new_id(amount=1, bank_reference=fresh_id()),
    ),
    _row(f"POST {EMPLOYER}/withdrawals", Inputs.withdrawal),
    _row(f"GET {EMPLOYER}/statement", query="limit=10"),
    _row("GET /v1/reports/liability/{employer_id}"),
    _row(f"GET {EMPLOYER}/wallets"),
    _row(f"GET {EMPLOYER}/wallets, by CPF", query="cpf={cpf}"),
    _row(f"GET {ORDERS}", query="limit=10"),
    _row(f"GET {ORDERS}/{{order_id}}"),
    _row("GET /v1/program"),
    _row("PUT /v1/program", Inputs.program),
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
    _row("GET /v1/cluster", cached_seconds=1.5),
    _row("GET /metrics", cached_seconds=1),
    *(_row(f"GET {path}") for path in ("/healthz", "/readyz", "/console", "/openapi.json")),
    _row(
        f"POST {EMPLOYER}/wallets/file",
        lambda _: enrolment_file(FILE_ROWS),
        employee=FIRST_EMPLOYEE,
    ),
    _row(f"POST {ORDERS}", _order, employee=FIRST_EMPLOYEE),
    _row(
        f"POST {ORDERS}/file",
        lambda inputs: funding_file(inputs.colleagues(FILE_ROWS)),
        query="external_id={external_id}",
        employee=FIRST_EMPLOYEE,
    ),
    _row("POST /v1/settlements", lambda _: with_new_id(until=_BEFORE_ANY_PURCHASE)),
]
