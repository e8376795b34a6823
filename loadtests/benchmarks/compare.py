"""`bolso load compare`: Bolso against pgledger, and against itself in harder conditions."""

import random
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from statistics import median

import msgspec

from loadtests.benchmarks.pgledger import Pgledger
from loadtests.benchmarks.purchases import Purchases, Say
from loadtests.harness.database import (
    citus_version,
    connect_to_ledger,
    engine_name,
    require_durable_commits,
)
from loadtests.harness.deployment import extra_api
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.percentiles import Percentiles
from loadtests.harness.programs import require_program
from loadtests.harness.storage import history_size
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
    # What each purchase added to history's tables and indexes.
    purchase_bytes: int = 0
    pgledger_transfer_bytes: int | None = None


def compare(
    scenarios: Collection[Scenario],
    pgledger_url: str | None,
    rounds: int,
    seconds: int,
    connections: int | None,
    say: Say,
) -> Comparison:
    if Scenario.PGLEDGER in scenarios and not pgledger_url:
        raise BenchmarkError(
            "Name a database that has pgledger, with --pgledger-url or BOLSO_PGLEDGER_URL, "
            "or pick other scenarios with --scenario."
        )
    require_program("wrk")
    purchases = Purchases.at_named_api(say, connections)
    cards = purchases.cards
    with connect_to_ledger() as ledger:
        require_durable_commits(ledger, "Bolso")
        citus, before = citus_version(ledger), history_size(ledger)
        result = Comparison(engine_name(ledger), cards, seconds, purchases.connections)

    # Each of these runs for the seconds that it is given, and returns its rate.
    runners: dict[Scenario, Callable[[int], float]] = {Scenario.EVEN: purchases.at_full_rate}
    if pgledger_url and Scenario.PGLEDGER in scenarios:
        pgledger = Pgledger(pgledger_url, cards)
        say(f"Funding {cards:,} wallets in pgledger")
        pgledger.open_accounts()
        pgledger_before = pgledger.history_size()
        sweep = result.pgledger_sweep = pgledger.sweep(min(seconds, SWEEP_SECONDS), say)
        result.pgledger_clients = max(sweep, key=sweep.__getitem__)
        pgledger.vacuum()
        runners[Scenario.PGLEDGER] = partial(pgledger.run, result.pgledger_clients)
    if Scenario.ONE_WALLET in scenarios:
        runners[Scenario.ONE_WALLET] = replace(purchases, cards=1).at_full_rate
    with ExitStack() as apis:

        def add_api(scenario: Scenario, warm_cards: int, **settings: str) -> None:
            other = replace(purchases, api=apis.enter_context(extra_api(1, None, **settings)))
            replace(other, cards=warm_cards, say=lambda _: None).warm_up()
            runners[scenario] = other.at_full_rate

        if Scenario.COORDINATOR in scenarios and not citus:
            result.skipped[Scenario.COORDINATOR] = "plain PostgreSQL has no coordinator"
        elif Scenario.COORDINATOR in scenarios:
            add_api(Scenario.COORDINATOR, cards, BOLSO_ROUTE="coordinator")
        if Scenario.COLD_CACHE in scenarios:
            # It has no cache to fill, but its connections and their plans must be warm too.
            add_api(Scenario.COLD_CACHE, min(cards, 5_000), BOLSO_CARD_CACHE_SIZE="0")
        purchases.warm_up()

        rates: dict[Scenario, list[int]] = {scenario: [] for scenario in runners}
        paced = []
        for number in range(1, rounds + 1):
            # In a fixed order, autovacuum, which wakes each minute, could always hit the same one.
            for scenario, run in random.sample(list(runners.items()), len(runners)):
                rates[scenario].append(round(run(seconds)))
                say(f"Round {number}, {scenario}: {rates[scenario][-1]:,} a second")
            if Scenario.LATENCY in scenarios:
                rate = median(rates[Scenario.EVEN]) / 2
                timings = purchases.at_rate(rate, seconds)
                latency, lag = map(Percentiles.of, (timings.until_answered, timings.until_sent))
                paced.append(PacedRun(round(rate), latency, lag))
                say(f"Round {number}, {Scenario.LATENCY}: p99 of {latency.p99_ms} ms")

    result.approvals_checked = purchases.check_books()
    with connect_to_ledger() as ledger:
        result.purchase_bytes = history_size(ledger).bytes_for_each_since(before)
    if Scenario.PGLEDGER in runners:
        after = pgledger.history_size()
        result.pgledger_transfer_bytes = after.bytes_for_each_since(pgledger_before)
    even = median(rates[Scenario.EVEN])
    best = max(result.pgledger_sweep.values(), default=0)
    result.rates = {name: _rates(name, runs, even, best) for name, runs in rates.items()}
    result.latency = _latency(paced, even) if paced else None
    return result


def _rates(scenario: Scenario, runs: list[int], even: float, best_of_sweep: int) -> Rates:
    middle = median(runs)
    # pgledger can be slower in the rounds than in its sweep, so its better rate counts.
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
