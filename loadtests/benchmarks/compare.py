"""`bolso load compare`: Bolso against pgledger, and against itself in harder conditions."""

import random
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from statistics import median

import msgspec
from pydantic import HttpUrl

from loadtests.benchmarks.pgledger import Pgledger
from loadtests.harness import seed
from loadtests.harness.api import named_api
from loadtests.harness.books import check_books
from loadtests.harness.database import (
    citus_version,
    connect_to_ledger,
    engine_name,
    require_durable_commits,
)
from loadtests.harness.deployment import extra_api
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.generator import send_all, send_paced
from loadtests.harness.percentiles import Percentiles
from loadtests.harness.programs import require_program
from loadtests.harness.storage import stored
from loadtests.harness.workload import Tally
from loadtests.harness.wrk import run_wrk
from loadtests.scenarios import Scenario

SWEEP_SECONDS = 3
# Timers alone make a request up to a millisecond late.
BEHIND_MS = 5


class Rates(msgspec.Struct):
    runs: list[int]
    median: float
    # Bolso's even rate over pgledger's better one. For the others, their rate over the even rate.
    ratio: float


class PacedRun(msgspec.Struct):
    per_second: int
    latency: Percentiles
    # How late requests left. This is part of their latency.
    generator_lag: Percentiles


class Latency(msgspec.Struct):
    runs: list[PacedRun]
    per_second: float
    # The offered rate over the even rate.
    ratio: float
    p50_ms: float
    p99_ms: float
    generator_fell_behind: bool


class Comparison(msgspec.Struct):
    engine: str
    wallets: int
    seconds: int
    connections: int
    rates: dict[Scenario, Rates] = {}
    latency: Latency | None = None
    pgledger_clients: int | None = None
    pgledger_sweep: dict[int, int] = {}
    skipped: dict[Scenario, str] = {}
    approvals_checked: int = 0
    # What the run added to history's tables and indexes, for each.
    purchase_bytes: int = 0
    pgledger_transfer_bytes: int | None = None


@dataclass
class _Purchases:
    """Keeps every run's tally, for the check of the books."""

    plan: Comparison
    tallies: list[Tally] = field(default_factory=list)

    def warm_up(self, api: HttpUrl, cards: int) -> None:
        self.tallies.append(send_all(api, seed.NAME, range(1, cards + 1)))

    def at_full_rate(self, api: HttpUrl, cards: int) -> float:
        rate, tally = run_wrk(api, cards, self.plan.seconds, self.plan.connections)
        self.tallies.append(tally)
        return rate

    def at_rate(self, api: HttpUrl, rate: float) -> PacedRun:
        timings = send_paced(api, seed.NAME, self.plan.wallets, rate, self.plan.seconds)
        self.tallies.append(timings.tally)
        return PacedRun(
            round(rate), Percentiles.of(timings.until_answered), Percentiles.of(timings.until_sent)
        )


def compare(
    scenarios: Collection[Scenario],
    pgledger_url: str | None,
    rounds: int,
    seconds: int,
    connections: int,
    say: Callable[[str], None],
) -> Comparison:
    if Scenario.PGLEDGER in scenarios and not pgledger_url:
        raise BenchmarkError(
            "Name a database that has pgledger, with --pgledger-url or BOLSO_PGLEDGER_URL, "
            "or pick other scenarios with --scenario."
        )
    require_program("wrk")
    wallets, api = seed.funded_cards(), named_api(seed.NAME)
    with connect_to_ledger() as ledger:
        require_durable_commits(ledger, "Bolso")
        citus, engine, before = citus_version(ledger), engine_name(ledger), stored(ledger)
    result = Comparison(engine, wallets, seconds, connections)
    purchases = _Purchases(result)
    wants_pgledger = Scenario.PGLEDGER in scenarios
    pgledger = Pgledger(pgledger_url, wallets) if pgledger_url and wants_pgledger else None

    with ExitStack() as servers:
        runners = {Scenario.EVEN: partial(purchases.at_full_rate, api, wallets)}
        if pgledger:
            say(f"Funding {wallets:,} wallets in pgledger")
            pgledger.open_accounts()
            pgledger_before = pgledger.stored()
            runners[Scenario.PGLEDGER] = _best_of_pgledger(pgledger, result, say)
        if Scenario.ONE_WALLET in scenarios:
            runners[Scenario.ONE_WALLET] = partial(purchases.at_full_rate, api, 1)
        say(f"Warming up, with a purchase on each of {wallets:,} cards")
        if Scenario.COORDINATOR in scenarios and not citus:
            result.skipped[Scenario.COORDINATOR] = "plain PostgreSQL has no coordinator"
        elif Scenario.COORDINATOR in scenarios:
            routed = servers.enter_context(extra_api(BOLSO_ROUTE="coordinator"))
            purchases.warm_up(routed, wallets)
            runners[Scenario.COORDINATOR] = partial(purchases.at_full_rate, routed, wallets)
        if Scenario.COLD_CACHE in scenarios:
            cold = servers.enter_context(extra_api(BOLSO_CARD_CACHE_SIZE="0"))
            # No cache to fill, but its connections and their plans should be as warm as the rest.
            purchases.warm_up(cold, min(wallets, 5_000))
            runners[Scenario.COLD_CACHE] = partial(purchases.at_full_rate, cold, wallets)
        purchases.warm_up(api, wallets)

        rates: dict[Scenario, list[int]] = {scenario: [] for scenario in runners}
        paced = []
        for number in range(1, rounds + 1):
            # Shuffled, or autovacuum, which wakes each minute, could always hit the same one.
            for scenario, run in random.sample(list(runners.items()), len(runners)):
                rates[scenario].append(round(run()))
                say(f"Round {number}, {scenario}: {rates[scenario][-1]:,} a second")
            if Scenario.LATENCY in scenarios:
                paced.append(purchases.at_rate(api, median(rates[Scenario.EVEN]) / 2))
                say(f"Round {number}, {Scenario.LATENCY}: p99 of {paced[-1].latency.p99_ms} ms")

    say("Checking the books")
    with connect_to_ledger() as ledger:
        check_books(ledger, purchases.tallies)
        result.purchase_bytes = stored(ledger).bytes_for_each_since(before)
    if pgledger:
        result.pgledger_transfer_bytes = pgledger.stored().bytes_for_each_since(pgledger_before)
    even = median(rates[Scenario.EVEN])
    best = max(result.pgledger_sweep.values(), default=0)
    result.rates = {name: _rates(name, runs, even, best) for name, runs in rates.items()}
    result.latency = _latency(paced, even) if paced else None
    result.approvals_checked = sum(tally.approved for tally in purchases.tallies)
    return result


def _best_of_pgledger(
    pgledger: Pgledger, result: Comparison, say: Callable[[str], None]
) -> partial[float]:
    sweep = result.pgledger_sweep = pgledger.sweep(min(result.seconds, SWEEP_SECONDS), say)
    result.pgledger_clients = max(sweep, key=sweep.__getitem__)
    pgledger.tidy()
    return partial(pgledger.run, result.pgledger_clients, result.seconds)


def _rates(scenario: Scenario, runs: list[int], even: float, best_of_sweep: int) -> Rates:
    middle = median(runs)
    # pgledger can be slower in the rounds than in its sweep, and must not lose by that.
    ratio = even / max(middle, best_of_sweep) if scenario == Scenario.PGLEDGER else middle / even
    return Rates(runs, middle, round(ratio, 2))


def _latency(runs: list[PacedRun], even: float) -> Latency:
    offered = median(run.per_second for run in runs)
    return Latency(
        runs=runs,
        per_second=offered,
        ratio=round(offered / even, 2),
        p50_ms=round(median(run.latency.p50_ms for run in runs), 2),
        p99_ms=round(median(run.latency.p99_ms for run in runs), 2),
        generator_fell_behind=any(run.generator_lag.p99_ms > BEHIND_MS for run in runs),
    )
