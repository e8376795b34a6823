"""The rows that the write path would have stored, had it run in the past."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from random import getrandbits
from typing import Any
from uuid import UUID

import msgspec
from psycopg import sql

from app.books.verify.snapshots import snapshot_row
from app.cards.ids import CARD
from app.cards.purchases.position import PURCHASE
from app.cards.purchases.rows import sender_of
from app.cards.purchases.rules import auth_code
from app.employers.accounts.rules import Deposit, OpenEmployer
from app.employers.accounts.schemas import NewDeposit, NewEmployer
from app.employers.funding.ids import ORDER, in_transit
from app.employers.funding.rules import PAGE_ITEMS, NamedCredit, OrderContents, PlaceOrder
from app.ledger import accounts
from app.ledger.calendar import Calendar
from app.ledger.commands import DONE, Command, Origin, Request, fingerprint
from app.ledger.events import HASH_VERSION, Event
from app.ledger.program import Program
from app.ledger.wallet import CardStatus, Wallet
from app.local.company import CNPJ, made_up_cpf
from app.platform.answers import Answer
from app.platform.ids import EMPLOYER, WALLET
from loadtests.benchmarks.breadth.population import Cohort, card_of
from loadtests.harness import seed
from sharding.connections import Connection

POCKET = "meal"
AVAILABLE = accounts.available(POCKET)
CREDIT_CENTAVOS = seed.POCKET_CENTAVOS
ORIGIN = Origin(actor=seed.NAME, correlation_id=seed.NAME)

_STATE = "wallet_id version updated_at employer_id kind name balances cards last_hash spending"
COLUMNS = {
    "ledger_events": (
        "wallet_id sequence created_at amount employer_id card_ref program_version"
        " hash_version type actor correlation_id scope external_id mcc merchant_id hash details"
        " balances leg_accounts leg_amounts"
    ),
    "requests": "wallet_id scope external_id fingerprint sequence status body",
    "wallets": _STATE,
    "balance_snapshots": f"{_STATE} month taken_at",
    "funding_orders": "wallet_id order_id total created_at external_id actor correlation_id",
    "funding_pages": (
        "wallet_id order_id total due_at credited_at first_item wallet_ids pockets amounts"
    ),
    "card_directory": "card_ref wallet_id stray",
    "employee_directory": "employer_id wallet_id fingerprint cpf name external_id",
}
_COPY = sql.SQL(r"COPY {} ({}) FROM STDIN (FORMAT csv, NULL 'null', ESCAPE '\')")
_SHARD_NAME = "SELECT %s || '_' || get_shard_id_for_distribution_column(%s::regclass, %s)"

_encoder = msgspec.json.Encoder()


def _json(value: object) -> str:
    return _encoder.encode(value).decode()


def _array(items: Sequence[object]) -> str:
    return f"{{{','.join(map(str, items))}}}"


def _employee(cohort: Cohort, number: int) -> dict[str, str]:
    """As it would have been sent."""
    card, employer_id = card_of(number), EMPLOYER.format(cohort.employer_id)
    return {
        "external_id": card,
        "employer_id": employer_id,
        "name": card,
        "cpf": made_up_cpf(number),
    }


class Rows:
    """Collects them by table, until `copy`. A wallet's events must come in the order of time."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._tables: defaultdict[str, list[Sequence[Any]]] = defaultdict(list)

    def copy(self, connection: Connection, shard_of: UUID | None = None) -> None:
        """Straight into a shard's own tables, which is safe only while nobody moves shards."""
        while self._tables:
            table, rows = self._tables.popitem()
            columns = sql.SQL(", ").join(map(sql.Identifier, COLUMNS[table].split()))
            if shard_of:
                [(table,)] = connection.execute(_SHARD_NAME, [table, table, shard_of])
            with connection.cursor().copy(_COPY.format(sql.Identifier(table), columns)) as copy:
                # Without its brackets, a flat JSON array of plain text is a line of CSV.
                copy.write(_encoder.encode_lines(rows).replace(b"]\n[", b"\n")[1:-2])

    def list_employee(self, cohort: Cohort, number: int) -> None:
        sent, wallet_id = _employee(cohort, number), cohort.wallet_id(number)
        card = sent["external_id"]
        self._tables["card_directory"].append((CARD.derive(card), wallet_id, False))
        self._tables["employee_directory"].append(
            (cohort.employer_id, wallet_id, fingerprint(sent), sent["cpf"], card, card)
        )

    def order(self, wallet: Wallet, cohort: Cohort) -> None:
        """The employer's side of a cohort. It is rare, so the ledger's own rules decide it."""
        about: dict[str, Any] = {"wallet_id": wallet.wallet_id, "origin": ORIGIN}
        if not wallet.version:
            new = NewEmployer(external_id=cohort.employer, name=cohort.employer, cnpj=CNPJ)
            request = Request("employer", cohort.employer, fingerprint(new))
            self._decide(wallet, cohort.at, OpenEmployer(request=request, employer=new, **about))
        contents = OrderContents()
        for first in range(0, len(cohort.numbers), PAGE_ITEMS):
            page = map(cohort.wallet_id, cohort.numbers[first : first + PAGE_ITEMS])
            contents.add_page(
                [NamedCredit(one, POCKET, CREDIT_CENTAVOS, "wallet_id", one) for one in page]
            )
        money = NewDeposit(external_id=cohort.order, amount=contents.total)
        request = Request("deposit", cohort.order, fingerprint(money))
        self._decide(wallet, cohort.at, Deposit(request=request, amount=contents.total, **about))
        request = Request("funding_order", cohort.order, contents.fingerprint)
        order = PlaceOrder(request=request, external_id=cohort.order, contents=contents, **about)
        self._decide(wallet, cohort.at, order)

    def enrol(self, wallet: Wallet, cohort: Cohort, number: int) -> None:
        card, at, order_id = card_of(number), cohort.at, cohort.order_id
        request = Request("wallet", card, fingerprint(_employee(cohort, number)))
        created = Answer(201, _json({"id": WALLET.format(wallet.wallet_id)}))
        self._post(wallet, at, request, created, {}, type="wallet_opened")
        active = {"card_status": CardStatus.ACTIVE}
        self._post(
            wallet, at, None, DONE, {}, active, type="card_registered", card_ref=CARD.derive(card)
        )
        item = f"{ORDER.format(order_id)}:{number - cohort.numbers[0]}"
        request = Request("credit", item, fingerprint({POCKET: CREDIT_CENTAVOS}))
        legs = {in_transit(order_id): CREDIT_CENTAVOS, AVAILABLE: -CREDIT_CENTAVOS}
        self._post(wallet, at, request, DONE, legs, type="funding", amount=CREDIT_CENTAVOS)

    def purchase(self, wallet: Wallet, number: int, at: datetime, merchant: str) -> None:
        # No history is long enough to empty a wallet.
        amount = 500 + getrandbits(13) if wallet.balances[POCKET] > CREDIT_CENTAVOS // 2 else 1
        name, transaction = f"past-{number}-{wallet.version + 1}", wallet.next_transaction_id
        sale = {"amount": amount, "mcc": "5812", "merchant_id": merchant}
        sent = fingerprint({"external_id": name, "card_token": card_of(number), **sale})
        card_ref, day = next(iter(wallet.cards)), self._program.day_of(at)
        code = auth_code(transaction) + sender_of(ORIGIN.actor, card_ref)
        self._post(
            wallet,
            at,
            Request(PURCHASE, name, sent),
            Answer(201, f"{code} {day} {amount} {POCKET} {merchant}"),
            {AVAILABLE: amount, accounts.payable(merchant): -amount},
            None,
            type="purchase",
            card_ref=card_ref,
            **sale,
        )

    def finish(self, wallet: Wallet, calendar: Calendar, now: datetime) -> None:
        """Its row, and the newest of the snapshots that a worker would have taken."""
        row = snapshot_row(wallet, calendar, now)
        row |= {name: _json(row[name]) for name in ("balances", "cards", "spending")}
        self._add("wallets", row)
        self._add("balance_snapshots", row)

    def _add(self, table: str, row: dict[str, Any]) -> None:
        self._tables[table].append([row[column] for column in COLUMNS[table].split()])

    def _decide(self, wallet: Wallet, at: datetime, command: Command) -> None:
        decision = command.decide(wallet, self._program, at, lambda *_: None)
        answer, fact, attachments = decision.answer, decision.fact, decision.attachments
        assert fact
        columns = {"type": fact.type, "amount": fact.amount}
        self._post(wallet, at, command.request, answer, fact.legs, fact.details, **columns)
        for table, rows in (attachments or {}).items():
            for row in rows:
                self._add(table, row | {"credited_at": at})

    def _post(
        self,
        wallet: Wallet,
        at: datetime,
        request: tuple[str, str, UUID] | None,
        answer: Answer,
        legs: accounts.Legs,
        details: dict[str, Any] | None = None,
        **columns: Any,
    ) -> None:
        scope, name, _ = request or (None, None, None)
        shown = None if scope == "wallet" else name
        e = Event(
            wallet_id=wallet.wallet_id,
            sequence=wallet.version + 1,
            created_at=at,
            employer_id=wallet.employer_id,
            program_version=self._program.version,
            hash_version=HASH_VERSION,
            actor=ORIGIN.actor,
            correlation_id=name or ORIGIN.correlation_id,
            scope=scope,
            external_id=shown,
            details=details if wallet.version else {**(details or {}), "wallet_kind": wallet.kind},
            balances=accounts.after(wallet.balances, legs),
            leg_accounts=list(legs),
            leg_amounts=list(legs.values()),
            **columns,
        )
        wallet.apply(e, self._program)
        self._tables["ledger_events"].append(
            (
                *(e.wallet_id, e.sequence, at, e.amount, e.employer_id, e.card_ref),
                *(e.program_version, e.hash_version, e.type, e.actor, e.correlation_id, scope),
                *(shown, e.mcc, e.merchant_id, e.hash, e.details and _json(e.details)),
                *(_json(e.balances), _array(e.leg_accounts), _array(e.leg_amounts)),
            )
        )
        if request:
            self._tables["requests"].append(
                (e.wallet_id, *request, e.sequence, answer.status, answer.body)
            )
