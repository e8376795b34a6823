"""The rows for the back office's commands, and for the worker's jobs."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial

from msgspec.structs import replace

from app.ledger.running import run_with_services
from app.ledger.services import Services
from app.worker import JOBS
from loadtests.benchmarks.breadth.building import catch_up, vacuum_and_warm_up
from loadtests.benchmarks.breadth.cases import Case, command_case
from loadtests.benchmarks.breadth.inputs import (
    POCKETS,
    Inputs,
    as_csv,
    enrolment_file,
    funding_file,
    settle,
)
from loadtests.benchmarks.breadth.ledger import Figure, RunningLedger
from loadtests.benchmarks.breadth.population import FIRST_EMPLOYEE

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
    SELECT external_id, amount::text, merchant_id FROM ledger_events
    WHERE type = 'purchase' AND created_at >= %s AND created_at < %s
"""


@contextmanager
def last_day_reopened(ledger: RunningLedger) -> Iterator[tuple[str, ...]]:
    """Yields the command that closes it again. Bolso can't reopen a day, so this edits tables."""
    day = ledger.population.last_day
    with ledger.worker_stopped():
        with ledger.admin.transaction():
            ledger.admin.execute("SET LOCAL session_replication_role = replica")
            ledger.admin.execute(_REOPEN, {"day": day})
        try:
            yield "close-day", f"--date={day}", "--json"
        finally:
            ledger.bolso("close-day")


def fund_command(ledger: RunningLedger, rows: int) -> tuple[tuple[object, ...], int]:
    """Returns a command that funds the largest employer's staff, and its number of credits."""
    inputs, file = Inputs(ledger, FIRST_EMPLOYEE), ledger.scratch / "funding.csv"
    numbers = inputs.colleagues(rows)
    file.write_text(funding_file(numbers), encoding="cp1252")
    options = f"--employer={inputs.employer_id}", f"--external-id={inputs.external_id}"
    return ("fund", file, *options), len(numbers) * len(POCKETS)


def _fund(rows: int, ledger: RunningLedger) -> Iterator[Figure]:
    command, credits_ = fund_command(ledger, rows)
    figure, _ = ledger.bolso(*command)
    yield replace(figure, work=credits_)


def _enrol(ledger: RunningLedger) -> Iterator[Figure]:
    file, employer_id = ledger.scratch / "staff.csv", Inputs(ledger, FIRST_EMPLOYEE).employer_id
    file.write_text(enrolment_file(FILE_ROWS), encoding="utf-8")
    figure, _ = ledger.bolso("enrol", file, f"--employer={employer_id}")
    yield replace(figure, work=FILE_ROWS)


def _close_day(ledger: RunningLedger) -> Iterator[Figure]:
    with last_day_reopened(ledger) as command:
        figure, output = ledger.bolso(*command)
    yield replace(figure, work=json.loads(output)[0]["events"])


def _reconcile(ledger: RunningLedger) -> Iterator[Figure]:
    calendar, day = ledger.population.calendar, ledger.population.last_day
    purchases = ledger.admin.execute(_CLEARING, [calendar.start(day), calendar.end(day)])
    file = ledger.scratch / "clearing.csv"
    file.write_text(as_csv(("NSU", "Valor centavos", "Estabelecimento"), purchases))
    figure, output = ledger.bolso("reconcile", file, f"--date={day}", "--json")
    yield replace(figure, work=json.loads(output)["rows"])


def _archive(ledger: RunningLedger) -> Iterator[Figure]:
    """The files stay with the ledger, so that the next run can restore what this one did not."""
    command = ("archive", f"--dir={ledger.cluster.folder / 'archive'}", "--yes", "--json")
    _, output = ledger.bolso(*command, "--keep=0", "--dry-run")
    all_but_one = max(0, len(json.loads(output)["months"]) - 1)
    for option in (f"--keep={all_but_one}", f"--restore={ledger.population.first_day:%Y-%m}"):
        figure, output = ledger.bolso(*command, option)
        yield replace(figure, work=sum(month["events"] for month in json.loads(output)["months"]))
    vacuum_and_warm_up(ledger.cluster)


def _settle(ledger: RunningLedger) -> Iterator[Figure]:
    began = time.perf_counter()
    settle(ledger)
    yield Figure.since(began, work=ledger.population.size.merchants)


def _idle_jobs(ledger: RunningLedger) -> list[Figure]:
    """Times one call of each of the worker's jobs, when it finds nothing to do."""

    async def time_each(services: Services) -> list[Figure]:
        await catch_up(services)
        figures = []
        for job in deepcopy(JOBS):
            began = time.perf_counter()
            await job(services)
            figures.append(Figure.since(began, digits=2))
        return figures

    with ledger.worker_stopped():
        return run_with_services(time_each)


BACK_OFFICE = [
    Case("commands", ("bolso fund",), partial(_fund, FILE_ROWS)),
    Case("commands", ("bolso enrol",), _enrol),
    Case("commands", ("bolso reconcile",), _reconcile),
    command_case("bolso verify, one wallet", "--wallet={wallet_id}"),
    command_case("bolso rebuild, one wallet", "--wallet={wallet_id}"),
    Case("commands", ("bolso worker, a settlement",), _settle),
    Case("commands", ("bolso close-day",), _close_day),
    Case("commands", tuple(f"bolso worker, {job.__name__}" for job in JOBS), _idle_jobs),
    Case("archive", ("bolso archive", "bolso archive, restoring"), _archive),
    command_case(
        "bolso repair, with nothing to do",
        "--yes",
        group="whole",
        work=lambda ledger, _: ledger.population.size.wallets,
    ),
    command_case("bolso verify", "--json", group="whole", work=lambda _, result: result["events"]),
    command_case("bolso rebuild", group="whole", work=lambda ledger, _: ledger.events()),
    Case("whole", ("bolso fund, the largest employer",), partial(_fund, MOST_FILE_ROWS)),
]
