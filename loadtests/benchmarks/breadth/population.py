"""Who is in a made-up ledger. A few employers, wallets and merchants have most of the activity."""

import random
from bisect import bisect_right
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from typing import NamedTuple
from uuid import UUID

import msgspec

from app.employers.employees.schemas import NewWallet
from app.employers.funding.ids import ORDER
from app.ledger.calendar import DAY, Calendar
from app.local.company import made_up_cpf
from app.platform.ids import EMPLOYER, WALLET
from loadtests.harness import seed
from loadtests.harness.workload import MERCHANT_SKEW

WALLETS_PER_EMPLOYER = 500
WALLETS_PER_MERCHANT = 20
# They open the wallet, register its card and credit it.
EVENTS_TO_ENROL = 3
# This employee has a long history, and works for the largest employer.
FIRST_EMPLOYEE = 1
LONG_HISTORY_SHARE = 0.01


class Size(msgspec.Struct, frozen=True):
    wallets: int
    events: int
    # Whole months before the present one.
    months: int

    @property
    def merchants(self) -> int:
        return self.wallets // WALLETS_PER_MERCHANT + 1

    def pick_merchants(self, count: int) -> list[int]:
        numbers = range(1, self.merchants + 1)
        return random.choices(numbers, [number**-MERCHANT_SKEW for number in numbers], k=count)


class Cohort(NamedTuple):
    """Employees who were enrolled at one time, and funded by one order."""

    employer: str
    employer_id: UUID
    numbers: range
    at: datetime

    @property
    def order(self) -> str:
        return f"{self.numbers[0]}-{self.numbers[-1]}"

    @property
    def order_id(self) -> UUID:
        return ORDER.derive(self.employer_id, self.order)

    def member(self, number: int) -> "Member":
        card = f"{seed.NAME}-{number}"
        wallet_id = WALLET.derive(self.employer_id, card) if number else self.employer_id
        return Member(self, number, card, wallet_id)


class Member(NamedTuple):
    """An employee of a cohort. Number 0 stands for the cohort's employer."""

    cohort: Cohort
    number: int
    card: str
    wallet_id: UUID

    def new_wallet(self) -> NewWallet:
        employer_id, cpf = self.cohort.employer_id, made_up_cpf(self.number)
        return NewWallet(external_id=self.card, employer_id=employer_id, name=self.card, cpf=cpf)


class Population:
    """The same arguments give the same people, so a kept ledger needs no list of them."""

    def __init__(self, size: Size, calendar: Calendar, last_day: date) -> None:
        self.size, self.calendar, self.last_day = size, calendar, last_day
        self.first_day = (last_day + DAY).replace(day=1)
        for _ in range(size.months):
            self.first_day = (self.first_day - DAY).replace(day=1)
        self.start = calendar.start(self.first_day)
        self.end = calendar.end(last_day) - timedelta(minutes=1)
        self.cohorts = self._cohorts()

    def members(self) -> Iterator[Member]:
        return (cohort.member(n) for cohort in self.cohorts for n in (0, *cohort.numbers))

    def employee(self, number: int) -> Member:
        place = bisect_right(self.cohorts, number, key=lambda cohort: cohort.numbers[0])
        return self.cohorts[place - 1].member(number)

    def staff_of(self, employer: str) -> range:
        own = [cohort.numbers for cohort in self.cohorts if cohort.employer == employer]
        return range(own[0].start, own[-1].stop)

    def _cohorts(self) -> list[Cohort]:
        """Employer k has 1/k as many employees as the first, and enrols some in every month."""
        size, chance = self.size, random.Random(0)
        weights = [1 / k for k in range(1, size.wallets // WALLETS_PER_EMPLOYER + 2)]
        month = (self.end - timedelta(minutes=1) - self.start) / size.months
        scale, share, first, cohorts = size.wallets / sum(weights), 0.0, 1, list[Cohort]()
        for k, weight in enumerate(weights):
            name = f"{seed.NAME}-employer-{k}" if k else seed.NAME
            for passed in range(size.months):
                share += weight / size.months
                if numbers := range(first, round(share * scale) + 1):
                    at = self.start + month * (passed + (chance.random() if cohorts else 0))
                    cohorts.append(Cohort(name, EMPLOYER.derive(name), numbers, at))
                    first = numbers.stop
        return cohorts
