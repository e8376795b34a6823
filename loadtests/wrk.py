"""Purchases at full rate, from wrk."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import msgspec
from pydantic import HttpUrl

from loadtests import seed
from loadtests.workload import (
    MERCHANT_CUMULATIVE_WEIGHTS,
    BenchmarkError,
    Tally,
    purchase_template,
    require_program,
)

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
    # Not as arguments, where every user of the machine could read the token.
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
    output = _output_of(command, os.environ | workload, each_second)
    _, reported, ending = output.partition("REPORT ")
    if not reported:
        raise BenchmarkError(f"wrk failed: {output.strip()}")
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


def _output_of(
    command: list[str], environment: dict[str, str], each_second: Callable[[], None]
) -> str:
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        try:
            while True:
                try:
                    return process.communicate(timeout=1)[0].decode(errors="replace")
                except subprocess.TimeoutExpired:
                    each_second()
        finally:
            process.kill()
