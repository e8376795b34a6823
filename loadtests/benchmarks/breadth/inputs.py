"""Random inputs for one request or command: a wallet, its employer, a merchant, a day."""

import json
import random
import secrets
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from app.employers.funding.ids import ORDER
from app.ledger.calendar import DAY
from app.ledger.stamps import CLOCK_BOUND
from app.local.company import made_up_cpf
from app.platform.http.paging import encode_cursor
from app.platform.ids import EMPLOYER, WALLET, transaction_id
from loadtests.benchmarks.breadth.ledger import RunningLedger
from loadtests.benchmarks.breadth.population import EVENTS_TO_ENROL

POCKETS = ("Refeição", "Alimentação", "Mobilidade", "Saúde", "Saldo livre")
# Nobody in a made-up ledger has the CPF of one of these numbers.
NEWCOMERS = range(200_000_000, 222_222_222)


def fresh_id() -> str:
    return f"breadth-{secrets.token_hex(8)}"


def with_new_id(**fields: object) -> dict[str, object]:
    return {"external_id": fresh_id(), **fields}


class Inputs:
    """The employer is the wallet's, so large ones come up more often. It suits `format_map`."""

    def __init__(self, ledger: RunningLedger, employee: int | None = None) -> None:
        self._ledger, self._call, population = ledger, ledger.client.call, ledger.population
        member = population.employee(employee or random.randint(2, population.size.wallets))
        self._cohort = cohort = member.cohort
        self.wallet_id, self.card_token = WALLET.format(member.wallet_id), member.card
        self.employer_id = EMPLOYER.format(cohort.employer_id)
        self.order_id, self.cpf = ORDER.format(cohort.order_id), made_up_cpf(member.number)
        self.transaction_id = transaction_id(member.wallet_id, EVENTS_TO_ENROL)
        self.merchant_id = f"merchant-{random.randint(1, population.size.merchants)}"
        self.external_id, self.scratch = fresh_id(), ledger.scratch
        days = (population.last_day - population.first_day).days
        self.day = population.first_day + random.randint(0, days) * DAY
        self.today = population.calendar.day_of(datetime.now(UTC))
        instant = cohort.at + (population.end - cohort.at) * random.random()
        self.instant = f"{instant.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        self.oldest_page = encode_cursor(EVENTS_TO_ENROL + 10)

    def __getitem__(self, name: str) -> object:
        return getattr(self, name)

    def message(self, **fields: object) -> dict[str, object]:
        return with_new_id(card_token=self.card_token, amount=1, **fields)

    def sale(self, **fields: object) -> dict[str, object]:
        return self.message(mcc="5812", merchant_id=self.merchant_id, **fields)

    def authorized(self, capture: bool = True) -> object:
        """Makes a purchase, and returns its external id."""
        self._call("POST", "/v1/authorizations", sale := self.sale(capture=capture))
        return sale["external_id"]

    @cached_property
    def new_transaction(self) -> Any:
        return self._call("POST", "/v1/authorizations", self.sale())["transaction_id"]

    @cached_property
    def new_card(self) -> str:
        card = {"card_token": fresh_id()}
        self._call("POST", f"/v1/wallets/{self.wallet_id}/cards", card)
        return card["card_token"]

    @cached_property
    def settlement_id(self) -> Any:
        """The settlement that paid the most merchants."""
        settlements = self._call("GET", "/v1/settlements?limit=1000")["data"]
        largest: Any = max(settlements, key=lambda one: one["merchants"], default={})
        return largest["id"] if largest.get("merchants") else settle(self._ledger)

    @cached_property
    def shard_id(self) -> Any:
        _, output = self._ledger.bolso("cluster", "locate", self.wallet_id, "--json")
        return json.loads(output)["shard_id"]

    def program(self) -> Any:
        change = {"hold_seconds": random.randint(600_000, 700_000), "version": None}
        return self._call("GET", "/v1/program") | change

    def withdrawal(self) -> dict[str, object]:
        """Deposits the money first."""
        self._call("POST", f"/v1/employers/{self.employer_id}/deposits", with_new_id(amount=1))
        return with_new_id(amount=1)

    def colleagues(self, count: int) -> Sequence[int]:
        """Picks employees of the employer, and deposits enough to credit them."""
        staff = self._ledger.population.staff_of(self._cohort.employer)
        count = min(count, len(staff))
        money = with_new_id(amount=count * len(POCKETS) * 2_000_00)
        self._call("POST", f"/v1/employers/{self.employer_id}/deposits", money)
        return random.sample(staff, count)


def settle(ledger: RunningLedger) -> Any:
    """Pays all merchants, and returns the settlement's id. The cut-off is too old to wait for."""
    until = datetime.now(UTC) - CLOCK_BOUND - timedelta(seconds=1)
    settlement_id = ledger.client.call("POST", "/v1/settlements", with_new_id(until=until))["id"]
    path = f"/v1/settlements/{settlement_id}"
    ledger.wait_for_worker(lambda: ledger.client.call("GET", path)["status"] == "completed")
    return settlement_id


def funding_file(numbers: Iterable[int]) -> str:
    rows = (
        (made_up_cpf(n), f"Titular {n}", *(f"1.{random.randrange(1000):03},50" for _ in POCKETS))
        for n in numbers
    )
    return as_csv(("CPF", "Nome", *POCKETS), rows)


def enrolment_file(count: int) -> str:
    rows = ((made_up_cpf(n), "Titular", fresh_id()) for n in random.sample(NEWCOMERS, count))
    return as_csv(("CPF", "Nome", "Cartão"), rows)


def as_csv(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join([";".join(header), *map(";".join, rows)])
