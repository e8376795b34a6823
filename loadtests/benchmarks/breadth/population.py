"""Who is in a made-up ledger. A few employers, wallets and merchants have most of the activity."""

import random
from bisect import bisect_right
from datetime import date, datetime, timedelta
from itertools import accumulate
from typing import NamedTuple
from uuid import UUID

import msgspec

from app.employers.funding.ids import ORDER
from app.ledger.calendar import DAY, Calendar
from app.platform.ids import EMPLOYER, WALLET
from loadtests.harness import seed
from loadtests.harness.workload import MERCHANT_SKEW

WALLETS_PER_EMPLOYER = 500
WALLETS_PER_MERCHANT = 20
# Opening it, its card, and its credit.
EVENTS_TO_ENROL = 3
# Wallet 1 has this part of all events.
LONG_HISTORY_SHARE = 0.01


class Size(msgspec.Struct, frozen=True):
    wallets: int
    events: int
    # Whole ones, before the present month.
    months: int

    @property
    def merchants(self) -> int:
        return self.wallets // WALLETS_PER_MERCHANT + 1

    def merchant_weights(self) -> list[float]:
        """Cumulative, from merchant-1 on."""
        return list(accumulate(k**-MERCHANT_SKEW for k in range(1, self.merchants + 1)))


class Cohort(NamedTuple):
    """Employees who were enrolled together, and funded by one order. N has the card load-N."""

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

    def wallet_id(self, number: int) -> UUID:
        return WALLET.derive(self.employer_id, card_of(number))


def card_of(number: int) -> str:
    return f"{seed.NAME}-{number}"


class Population:
    """The same for the same arguments, so that a kept ledger needs no list of what it holds."""

    def __init__(self, size: Size, calendar: Calendar, last_day: date) -> None:
        self.size, self.calendar, self.last_day = size, calendar, last_day
        self.first_day = (last_day + DAY).replace(day=1)
        for _ in range(size.months):
            self.first_day = (self.first_day - DAY).replace(day=1)
        self.start = calendar.start(self.first_day)
        self.end = calendar.end(last_day) - timedelta(minutes=1)
        self.cohorts = self._cohorts()

    def cohort_of(self, number: int) -> Cohort:
        return self.cohorts[bisect_right(self.cohorts, number, key=lambda c: c.numbers[0]) - 1]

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
