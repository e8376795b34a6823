"""What a request or a command is about, picked at random. Each part is made when first used."""

import random
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any
from urllib.parse import quote

from app.employers.funding.ids import ORDER
from app.ledger.calendar import DAY
from app.ledger.stamps import CLOCK_BOUND
from app.local.company import made_up_cpf
from app.platform.http.paging import encode_cursor
from app.platform.ids import EMPLOYER, WALLET, transaction_id
from loadtests.benchmarks.breadth.bench import Bench, fresh_id
from loadtests.benchmarks.breadth.population import EVENTS_TO_ENROL, card_of

POCKETS = ("Refeição", "Alimentação", "Mobilidade", "Saúde", "Saldo livre")
# CPFs from here on are nobody's in a made-up ledger.
NEWCOMERS = range(200_000_000, 222_222_222)


class Pick:
    """A wallet, and its employer, who is thus more often a large one. Fills in a path's names."""

    def __init__(self, bench: Bench, number: int | None = None) -> None:
        self._bench, self._population = bench, (population := bench.population)
        self.number = number or random.randint(2, population.size.wallets)
        self._cohort = cohort = population.cohort_of(self.number)
        self._key = cohort.wallet_id(self.number)
        self.wallet_id, self.card_token = WALLET.format(self._key), card_of(self.number)
        self.employer_id = EMPLOYER.format(cohort.employer_id)
        self.order_id, self.cpf = ORDER.format(cohort.order_id), made_up_cpf(self.number)
        self.transaction_id = transaction_id(self._key, EVENTS_TO_ENROL)
        self.merchant_id = f"merchant-{random.randint(1, population.size.merchants)}"
        self.external_id = fresh_id()
        days = (population.last_day - population.first_day).days
        self.day = population.first_day + random.randint(0, days) * DAY
        self.today = population.calendar.day_of(datetime.now(UTC))
        self.instant = cohort.at + (population.end - cohort.at) * random.random()
        self.oldest_page = encode_cursor(EVENTS_TO_ENROL + 10)

    def __getitem__(self, name: str) -> str:
        return quote(str(getattr(self, name)).replace(" ", "T"))

    def message(self, **fields: object) -> dict[str, object]:
        return {"external_id": fresh_id(), "card_token": self.card_token, "amount": 1, **fields}

    def sale(self, **fields: object) -> dict[str, object]:
        return self.message(mcc="5812", merchant_id=self.merchant_id, **fields)

    def authorized(self, capture: bool = True) -> object:
        """The external id of a new purchase."""
        self._bench.call("POST", "/v1/authorizations", sale := self.sale(capture=capture))
        return sale["external_id"]

    @cached_property
    def new_transaction(self) -> Any:
        return self._bench.call("POST", "/v1/authorizations", self.sale())["transaction_id"]

    @cached_property
    def new_card(self) -> str:
        card = {"card_token": fresh_id()}
        self._bench.call("POST", f"/v1/wallets/{self.wallet_id}/cards", card)
        return card["card_token"]

    @cached_property
    def settlement_id(self) -> Any:
        """Of the one that paid the most merchants."""
        runs = self._bench.call("GET", "/v1/settlements?limit=1000")["data"]
        largest: Any = max(runs, key=lambda run: run["merchants"], default={})
        return (largest if largest.get("merchants") else settle(self._bench))["id"]

    def program(self) -> Any:
        """It has no version, since several of these are made before any is sent."""
        change = {"hold_seconds": random.randint(600_000, 700_000), "version": None}
        return self._bench.call("GET", "/v1/program") | change

    def colleagues(self, count: int) -> Sequence[int]:
        """Pays in what they could be credited, too."""
        staff = self._population.staff_of(self._cohort.employer)
        money = {"external_id": fresh_id(), "amount": count * len(POCKETS) * 2_000_00}
        self._bench.call("POST", f"/v1/employers/{self.employer_id}/deposits", money)
        return random.sample(staff, min(count, len(staff)))


def settle(bench: Bench) -> Any:
    """Pays all merchants, up to a cut-off that needs no waiting out."""
    bench.start_worker()
    until = datetime.now(UTC) - CLOCK_BOUND - timedelta(seconds=1)
    run = bench.call("POST", "/v1/settlements", {"external_id": fresh_id(), "until": until})
    path = f"/v1/settlements/{run['id']}"
    bench.wait_until(lambda: bench.call("GET", path)["status"] == "completed")
    return bench.call("GET", path)


def funding_file(numbers: Iterable[int]) -> str:
    rows = (
        (made_up_cpf(n), f"Titular {n}", *(f"1.{random.randrange(1000):03},50" for _ in POCKETS))
        for n in numbers
    )
    return _as_file(("CPF", "Nome", *POCKETS), rows)


def enrolment_file(count: int) -> str:
    rows = ((made_up_cpf(n), "Titular", fresh_id()) for n in random.sample(NEWCOMERS, count))
    return _as_file(("CPF", "Nome", "Cartão"), rows)


def _as_file(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join([";".join(header), *map(";".join, rows)])
