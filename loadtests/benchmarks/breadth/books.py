"""The rows for the back office's commands, and for the worker's jobs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy

from app.ledger.calendar import DAY
from app.ledger.running import run_with_services
from app.ledger.services import Services
from app.worker import JOBS
from loadtests.benchmarks.breadth.bench import Bench, Figure, Scenario, fresh_id
from loadtests.benchmarks.breadth.endpoints import FIRST_WALLET
from loadtests.benchmarks.breadth.ledger import catch_up, tidy
from loadtests.benchmarks.breadth.picks import POCKETS, Pick, enrolment_file, funding_file, settle
from loadtests.harness import seed

FILE_ROWS = 1_000
MOST_FILE_ROWS = 200_000

_REOPEN = """
    WITH days AS (DELETE FROM closed_days WHERE day >= %(day)s),
        gone AS (DELETE FROM day_totals WHERE day >= %(day)s RETURNING *)
    UPDATE closed_totals AS totals
    SET debits = totals.debits - less.debits, credits = totals.credits - less.credits
    FROM (
        SELECT account, type, sum(debits) AS debits, sum(credits) AS credits FROM gone GROUP BY 1, 2
    ) AS less
    WHERE (totals.account, totals.type) = (less.account, less.type)
"""
_CLEARING = """
    SELECT external_id || ';' || amount || ';' || merchant_id FROM ledger_events
    WHERE type = 'purchase' AND created_at >= %s AND created_at < %s
"""


@contextmanager
def last_day_reopened(bench: Bench) -> Iterator[tuple[str, ...]]:
    """Gives the command that closes it. No real ledger can reopen a day."""
    day = bench.population.last_day
    bench.stop_worker()
    with bench.admin.transaction():
        bench.admin.execute("SET LOCAL session_replication_role = replica")
        bench.admin.execute(_REOPEN, {"day": day})
    try:
        yield "close-day", f"--date={day}", "--json"
    finally:
        bench.bolso("close-day")


def fund_command(bench: Bench, rows: int) -> tuple[tuple[object, ...], int]:
    """For the largest employer, with its number of credits."""
    pick, file = Pick(bench, FIRST_WALLET), bench.scratch / "funding.csv"
    numbers = pick.colleagues(rows)
    file.write_text(funding_file(numbers), encoding="cp1252")
    bench.start_worker()
    command = ("fund", file, f"--employer={pick.employer_id}", f"--external-id={fresh_id()}")
    return command, len(numbers) * len(POCKETS)


def _fund(bench: Bench, rows: int = FILE_ROWS) -> Iterator[Figure]:
    command, credits_ = fund_command(bench, rows)
    yield bench.bolso(*command).figure(credits_)


def _fund_everyone(bench: Bench) -> Iterator[Figure]:
    return _fund(bench, min(len(bench.population.staff_of(seed.NAME)), MOST_FILE_ROWS))


def _enrol(bench: Bench) -> Iterator[Figure]:
    file = bench.scratch / "staff.csv"
    file.write_text(enrolment_file(FILE_ROWS), encoding="utf-8")
    employer = Pick(bench, FIRST_WALLET).employer_id
    yield bench.bolso("enrol", file, f"--employer={employer}").figure(FILE_ROWS)


def _close_day(bench: Bench) -> Iterator[Figure]:
    with last_day_reopened(bench) as command:
        ran = bench.bolso(*command)
    yield ran.figure(ran.json[0]["events"])


def _reconcile(bench: Bench) -> Iterator[Figure]:
    calendar, day, file = bench.population.calendar, bench.population.last_day, bench.scratch / "c"
    lines = bench.admin.execute(_CLEARING, [calendar.start(day), calendar.start(day + DAY)])
    file.write_text("\n".join(["NSU;Valor centavos;Estabelecimento", *(line for (line,) in lines)]))
    ran = bench.bolso("reconcile", file, f"--date={day}", "--json")
    yield ran.figure(ran.json["rows"])


def _archive(bench: Bench) -> Iterator[Figure]:
    """The files stay with the ledger, so that the next run can restore what this one did not."""
    population, folder = bench.population, bench.ledger.cluster.folder / "archive"
    command = ("archive", f"--dir={folder}", "--yes", "--json")
    closed = len(bench.bolso(*command, "--keep=0", "--dry-run").json["months"])
    for step in (f"--keep={max(0, closed - 1)}", f"--restore={population.first_day:%Y-%m}"):
        ran = bench.bolso(*command, step)
        yield ran.figure(sum(month["events"] for month in ran.json["months"]))
    tidy(bench.ledger.cluster)


def _settle(bench: Bench) -> Iterator[Figure]:
    bench.start_worker()
    began = time.monotonic()
    settle(bench)
    yield Figure(round((time.monotonic() - began) * 1000), work=bench.population.size.merchants)


def _worker_jobs(bench: Bench) -> list[Figure]:
    """One look for work, when there is none."""

    async def time_each(services: Services) -> list[Figure]:
        await catch_up(services)
        figures = []
        for job in deepcopy(JOBS):
            began = time.perf_counter()
            await job(services)
            figures.append(Figure(round((time.perf_counter() - began) * 1000, 2)))
        return figures

    bench.stop_worker()
    return run_with_services(time_each)


def _one_wallet(bench: Bench) -> Iterator[Figure]:
    for command in ("verify", "rebuild"):
        yield bench.bolso(command, f"--wallet={Pick(bench).wallet_id}").figure()


def _verify(bench: Bench) -> Iterator[Figure]:
    ran = bench.bolso("verify", "--json")
    yield ran.figure(ran.json["events"])


def _rebuild(bench: Bench) -> Iterator[Figure]:
    yield bench.bolso("rebuild").figure(bench.events())


def _repair(bench: Bench) -> Iterator[Figure]:
    yield bench.bolso("repair", "--yes").figure(bench.population.size.wallets)


BOOKS = [
    Scenario("commands", ("bolso fund",), _fund),
    Scenario("commands", ("bolso enrol",), _enrol),
    Scenario("commands", ("bolso reconcile",), _reconcile),
    Scenario("commands", ("bolso verify, one wallet", "bolso rebuild, one wallet"), _one_wallet),
    Scenario("commands", ("bolso worker, a settlement",), _settle),
    Scenario("commands", ("bolso close-day",), _close_day),
    Scenario("commands", tuple(f"bolso worker, {job.__name__}" for job in JOBS), _worker_jobs),
    Scenario("whole", ("bolso repair, with nothing to do",), _repair),
    Scenario("archive", ("bolso archive", "bolso archive, restoring"), _archive),
    Scenario("whole", ("bolso verify",), _verify),
    Scenario("whole", ("bolso rebuild",), _rebuild),
    Scenario("whole", ("bolso fund, the largest employer",), _fund_everyone),
]
