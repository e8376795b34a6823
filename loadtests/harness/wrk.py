"""Purchases at full rate, from wrk."""

from collections.abc import Callable
from pathlib import Path

import msgspec
from pydantic import HttpUrl

from loadtests.harness import seed
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.programs import require_program, run_program
from loadtests.harness.workload import MERCHANT_CUMULATIVE_WEIGHTS, Tally, purchase_template

SCRIPT = Path(__file__).with_name("purchases.lua")
TIMEOUT_SECONDS = 30


class _Report(msgspec.Struct):
    microseconds: int
    approved: int
    unexpected: int
    socket_errors: int
    unanswered: list[str]


def run_wrk(
    api: HttpUrl,
    cards: int,
    seconds: int,
    connections: int,
    each_second: Callable[[], None] = lambda: None,
) -> tuple[float, Tally]:
    """Spends evenly from the first `cards` seeded cards. Returns the approvals a second."""
    tally = Tally()
    head, body = purchase_template(api, seed.NAME, tally)
    # These go in variables, since every user of the machine could read a token in the arguments.
    workload = {
        "LOAD_HEAD": head,
        "LOAD_BODY": body,
        "LOAD_RUN": tally.run,
        "LOAD_CARDS": str(cards),
        "LOAD_MERCHANTS": " ".join(map(str, MERCHANT_CUMULATIVE_WEIGHTS)),
    }
    command = [
        *(require_program("wrk"), "--threads=1", f"--connections={connections}"),
        *(f"--duration={seconds}s", f"--timeout={TIMEOUT_SECONDS}s", f"--script={SCRIPT}"),
        str(api),
    ]
    done = run_program(command, workload, each_second, tick_seconds=1)
    _, reported, ending = done.stdout.partition("REPORT ")
    if not reported:
        raise BenchmarkError(f"wrk failed: {(done.stdout + done.stderr).strip()}")
    figures, _, first_unexpected = ending.partition("\n")
    report = msgspec.json.decode(figures, type=_Report)
    if report.unexpected:
        raise BenchmarkError(
            f"{report.unexpected} answers were not approvals. The first: {first_unexpected}"
        )
    if report.socket_errors:
        raise BenchmarkError(f"wrk had {report.socket_errors} socket errors or timeouts.")
    if not report.approved:
        raise BenchmarkError(f"The API answered nothing in {seconds} s.")
    tally.approved, tally.unanswered = report.approved, report.unanswered
    return report.approved / report.microseconds * 1e6, tally
