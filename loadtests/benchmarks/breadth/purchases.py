"""The rows for purchases: their peak rate, and their p99 at half of it beside each long job."""

import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from app.local.deployment import BOLSO
from loadtests.benchmarks.breadth.bench import Bench, Figure, Scenario
from loadtests.benchmarks.breadth.books import fund_command, last_day_reopened
from loadtests.harness import seed
from loadtests.harness.books import check_purchases
from loadtests.harness.database import full_rate_connections
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.generator import send_until
from loadtests.harness.percentiles import Percentiles
from loadtests.harness.wrk import run_wrk

ROUNDS = 3
FUNDED_ROWS = 2_000


def _rates(bench: Bench, rounds: int) -> list[float]:
    """Evenly over all wallets, after as long again to warm up: a checkpoint has just ended."""
    bench.start_worker()
    cards, connections = bench.population.size.wallets, full_rate_connections()
    [(since,)] = bench.admin.execute("SELECT now()")
    runs = [run_wrk(bench.api, cards, bench.seconds, connections) for _ in range(2 * rounds)]
    check_purchases(bench.admin, [tally for _, tally in runs], since)
    return [rate for rate, _ in runs[rounds:]]


def _peak(bench: Bench) -> Iterator[Figure]:
    bench.peak = statistics.median(_rates(bench, ROUNDS))
    yield Figure(round(bench.peak), "a second")


def _beside_jobs(bench: Bench) -> Iterator[Figure]:
    rate = (bench.peak or _rates(bench, 1)[0]) / 2

    def p99(job: Callable[[], object]) -> Figure:
        with ThreadPoolExecutor(1) as thread:
            working = thread.submit(job)
            cards = bench.population.size.wallets
            timings = send_until(bench.api, seed.NAME, cards, rate, working.done)
        working.result()
        return Figure(Percentiles.of(timings.until_answered).p99_ms)

    def ask_balances() -> None:
        end = time.monotonic() + bench.seconds
        while time.monotonic() < end:
            bench.request("GET", "/v1/merchants/merchant-1/balance")

    def verify_a_while() -> None:
        with suppress(subprocess.TimeoutExpired):
            done = subprocess.run(
                [*BOLSO, "verify"], capture_output=True, timeout=2 * bench.seconds
            )
            if done.returncode:
                raise BenchmarkError(f"`bolso verify` failed: {done.stderr.decode()[-1000:]}")

    bench.start_worker()
    yield p99(lambda: time.sleep(bench.seconds))
    yield p99(ask_balances)
    funding, _ = fund_command(bench, FUNDED_ROWS)
    yield p99(lambda: bench.bolso(*funding))
    with last_day_reopened(bench) as closing:
        yield p99(lambda: bench.bolso(*closing))
    bench.start_worker()
    yield p99(verify_a_while)


_JOBS = ("nothing", "merchants' balances", "fund", "close-day", "verify")

PURCHASES = [
    Scenario("purchases", ("Purchases, at the peak",), _peak),
    Scenario("beside", tuple(f"Purchases, p99 beside {job}" for job in _JOBS), _beside_jobs),
]
