"""The steps that the benchmarks share: warm up, send purchases, and check the books."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from pydantic import HttpUrl

from loadtests.harness import seed
from loadtests.harness.api import named_api
from loadtests.harness.books import check_books
from loadtests.harness.database import connect_to_ledger, full_rate_connections
from loadtests.harness.generator import Timings, send_all, send_paced
from loadtests.harness.workload import Tally
from loadtests.harness.wrk import run_wrk

Say = Callable[[str], None]


@dataclass
class Purchases:
    """A copy from `dataclasses.replace`, such as for another API, shares the tallies."""

    api: HttpUrl
    cards: int
    connections: int
    say: Say = lambda _: None
    tallies: list[Tally] = field(default_factory=list)

    @classmethod
    def at_named_api(cls, say: Say, connections: int | None = None) -> Self:
        cards = seed.funded_cards()
        return cls(named_api(seed.NAME), cards, connections or full_rate_connections(), say)

    def warm_up(self) -> None:
        self.say(f"Warming up, with a purchase on each of {self.cards:,} cards")
        self.tallies.append(send_all(self.api, seed.NAME, range(1, self.cards + 1)))

    def at_full_rate(self, seconds: int, each_second: Callable[[], None] = lambda: None) -> float:
        """Returns the approvals a second."""
        rate, tally = run_wrk(self.api, self.cards, seconds, self.connections, each_second)
        self.tallies.append(tally)
        return rate

    def at_rate(self, rate: float, seconds: int) -> Timings:
        timings = send_paced(self.api, seed.NAME, self.cards, rate, seconds)
        self.tallies.append(timings.tally)
        return timings

    def check_books(self) -> int:
        """Returns how many approvals it found."""
        self.say("Checking the books")
        with connect_to_ledger() as ledger:
            check_books(ledger, self.tallies)
        return sum(tally.approved for tally in self.tallies)
