"""The rows for purchases: their peak rate, and their p99 at half of it beside each long job."""

import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from app.local.deployment import BOLSO
from loadtests.benchmarks.breadth.back_office import fund_command, last_day_reopened
from loadtests.benchmarks.breadth.cases import Case
from loadtests.benchmarks.breadth.ledger import Figure, RunningLedger
from loadtests.harness import seed
from loadtests.harness.books import check_purchases
from loadtests.harness.database import full_rate_connections
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.generator import send_until
from loadtests.harness.percentiles import Percentiles
from loadtests.harness.wrk import run_wrk

ROUNDS = 3
FUNDED_ROWS = 2_000


def _rates(ledger: RunningLedger, rounds: int) -> list[float]:
    """It first warms up for as many rounds again, since a checkpoint has just ended."""
    cards, connections = ledger.population.size.wallets, full_rate_connections()
    [(since,)] = ledger.admin.execute("SELECT now()")
    runs = [run_wrk(ledger.api, cards, ledger.seconds, connections) for _ in range(2 * rounds)]
    check_purchases(ledger.admin, [tally for _, tally in runs], since)
    return [rate for rate, _ in runs[rounds:]]


def _peak(ledger: RunningLedger) -> Iterator[Figure]:
    ledger.peak = statistics.median(_rates(ledger, ROUNDS))
    yield Figure(round(ledger.peak), "a second")


def _beside_jobs(ledger: RunningLedger) -> Iterator[Figure]:
    rate = (ledger.peak or _rates(ledger, 1)[0]) / 2

    def p99(job: Callable[[], object]) -> Figure:
        with ThreadPoolExecutor(1) as thread:
            working = thread.submit(job)
            cards = ledger.population.size.wallets
            timings = send_until(ledger.api, seed.NAME, cards, rate, working.done)
        working.result()
        return Figure(Percentiles.of(timings.until_answered).p99_ms)

    def ask_balances() -> None:
        end = time.monotonic() + ledger.seconds
        while time.monotonic() < end:
            ledger.client.expect("GET", "/v1/merchants/merchant-1/balance")

    def verify_a_while() -> None:
        with suppress(subprocess.TimeoutExpired):
            done = subprocess.run(
                [*BOLSO, "verify"], capture_output=True, timeout=2 * ledger.seconds
            )
            if done.returncode:
                raise BenchmarkError(f"`bolso verify` failed: {done.stderr.decode()[-1000:]}")

    yield p99(lambda: time.sleep(ledger.seconds))
    yield p99(ask_balances)
    funding, _ = fund_command(ledger, FUNDED_ROWS)
    yield p99(lambda: ledger.bolso(*funding))
    with last_day_reopened(ledger) as closing:
        yield p99(lambda: ledger.bolso(*closing))
    yield p99(verify_a_while)


_JOBS = ("nothing", "merchants' balances", "fund", "close-day", "verify")

PURCHASES = [
    Case("purchases", ("Purchases, at the peak",), _peak),
    Case("beside", tuple(f"Purchases, p99 beside {job}" for job in _JOBS), _beside_jobs),
]
