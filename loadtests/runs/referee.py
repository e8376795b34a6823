"""Prepares a run, watches the nodes, does the suite's chore, checks the books and reports."""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from threading import Event

import httpx
import msgspec
import psycopg

from app.platform.identity.callers import Role
from app.platform.identity.signer import sign_token
from app.platform.settings import SignerSettings
from loadtests.harness import seed
from loadtests.harness.api import named_api
from loadtests.harness.books import balance_faults
from loadtests.harness.client import TOKEN_HOURS
from loadtests.harness.database import connect_to_ledger, engine_name, require_durable_commits
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.meters import Meters, open_meters
from loadtests.harness.storage import measure_storage
from loadtests.harness.workload import Tally
from loadtests.reports.files import new_name, prepare_folder, write_report
from loadtests.reports.run import run_page
from loadtests.runs.answers import Answers
from loadtests.runs.chores import CHORES
from loadtests.runs.protocol import Batch, Brief, Plan, Verdict
from loadtests.runs.result import Load, Mark, RunReport, Stored
from loadtests.runs.timeline import Timeline
from sharding.cluster.coordinator import ClusterError

# The share of the run that passes before the chore begins.
CALM_SHARE = 0.25
PROGRESS_SECONDS = 15
# The margin allows for the other nodes' clocks.
_FACTS = "SELECT now() - interval '1 minute', current_setting('max_connections')::integer"


def referee(asked: str, say: Callable[[str], None]) -> None:
    """Talks with `Conductor`, in lines of JSON on standard input and output."""
    try:
        brief = msgspec.json.decode(asked, type=Brief)
    except msgspec.ValidationError as error:
        raise BenchmarkError(
            f"A bad option: {error}".replace("$.", "--").replace("_", "-")
        ) from None
    prepare_folder(Path(brief.out))
    cards, api = seed.funded_cards(), named_api(seed.NAME)
    hours = TOKEN_HOURS + brief.duration / 3600
    tokens = (
        sign_token(SignerSettings(), role, f"load-{role}", hours=hours)
        for role in (Role.PROCESSOR, Role.AUDITOR)
    )
    run = _Run(Plan(brief, Tally().run, str(api), seed.NAME, cards, *tokens), say)
    with open_meters(api) as meters:
        run.follow(meters)
    if not run.timeline.requests:
        raise BenchmarkError("The run ended before any request was made.")
    report = run.judge(meters.shards)
    page = run_page(report)
    path = write_report(Path(brief.out), brief.report_name or new_name(brief.suite), report, page)
    _tell(Verdict(report.books.faults + report.misses, [*page.summary, f"The report is {path}"]))


def _tell(message: object) -> None:
    with suppress(BrokenPipeError):
        print(msgspec.json.encode(message).decode(), flush=True)


class _Run:
    def __init__(self, plan: Plan, say: Callable[[str], None]) -> None:
        self._plan, self._brief, self._say = plan, plan.brief, say
        self._chore = CHORES[plan.brief.chore](plan) if plan.brief.chore else None
        self.timeline, self._answers = Timeline(plan.brief), Answers(plan)
        self._over = Event()
        with connect_to_ledger() as ledger:
            require_durable_commits(ledger, "Bolso")
            self._engine, self._storage = engine_name(ledger), measure_storage(ledger)
            [(self._since, self._max_connections)] = ledger.execute(_FACTS)

    def follow(self, meters: Meters) -> None:
        self._began = time.time()
        _tell(self._plan)
        with ThreadPoolExecutor() as threads:
            watching, chore = threads.submit(self._watch, meters), threads.submit(self._do_chore)
            try:
                for line in sys.stdin.buffer:
                    batch = msgspec.json.decode(line, type=Batch)
                    self.timeline.add(batch)
                    self._answers.add(batch.told)
                self._lasted = time.time() - self._began
            finally:
                self._over.set()
        watching.result()
        self._chore_faults = chore.result()

    def _watch(self, meters: Meters) -> None:
        timeline, second, said = self.timeline, 0.0, 0.0
        while not self._over.wait(max(0, self._began + second - time.time())):
            if self._brief.chore == "rebalance":
                with suppress(psycopg.Error, ClusterError):
                    meters.find_nodes()
            readings = meters.read()
            now = time.time() - self._began
            timeline.add_readings(now, readings)
            second = (now // timeline.step + 1) * timeline.step
            if now - said >= PROGRESS_SECONDS:
                said = now
                self._say(f"{now:.0f} s: {timeline.latency.count:,} requests")

    def _do_chore(self) -> list[str]:
        calm = self._brief.warm_up + self._brief.duration * CALM_SHARE
        try:
            if self._chore and not self._over.wait(calm):
                self._chore.run(self._over)
            if self._chore and self._over.is_set():
                return [f"The run was stopped before its {self._brief.chore} had finished."]
        except (BenchmarkError, httpx.HTTPError, psycopg.Error) as error:
            return [f"The {self._brief.chore} failed. {error}"]
        finally:
            _tell("The chore is done.")
        return []

    def judge(self, shards: int) -> RunReport:
        brief, timeline = self._brief, self.timeline
        with connect_to_ledger() as ledger:
            books, after = self._answers.check(ledger, self._since), measure_storage(ledger)
            if brief.audit:
                books.faults += balance_faults(ledger)
                books.audited = True
        if lost := brief.generators - len(timeline.finished):
            books.faults.append(f"Generators that ended without giving all their answers: {lost}.")
        end = max(min(self._lasted, brief.warm_up + brief.duration), timeline.end)
        seconds = max(end - brief.warm_up, 0.01)
        loads, before = timeline.loads(end), self._storage
        misses = self._chore_faults + self._misses(loads)
        stored = Stored(
            round((after.history_bytes - before.history_bytes) / timeline.requests),
            round((after.request_bytes - before.request_bytes) / timeline.requests),
            round(after.cardholder_bytes / self._plan.cards),
        )
        return RunReport(
            brief=brief,
            run=self._plan.run,
            started_at=datetime.fromtimestamp(round(self._began), UTC),
            engine=self._engine,
            shards=shards,
            max_connections=self._max_connections,
            cards=self._plan.cards,
            seconds=round(seconds, 2),
            per_second=round(timeline.answers_in_time / seconds, 1),
            latency=timeline.latency.summary(),
            kinds={kind: timeline.kinds[kind].summary() for kind in sorted(timeline.kinds)},
            failures=dict(timeline.failures.most_common()),
            generator=timeline.pace(loads),
            books=books,
            misses=misses,
            passed=not (misses or books.faults),
            # A chore's rows are not the requests'.
            stored=None if self._chore else stored,
            loads=loads,
            marks=[
                Mark(label, round(began - self._began, 2), round(ended - self._began, 2))
                for label, began, ended in (self._chore.spans if self._chore else [])
            ],
            timeline=timeline.moments(end),
        )

    def _misses(self, loads: list[Load]) -> list[str]:
        brief, timeline, misses = self._brief, self.timeline, []
        if (p99 := timeline.latency.at(99)) is None:
            return ["No request was made after the warm-up."]
        if brief.headless and self._lasted < brief.warm_up + brief.duration - 1:
            misses.append(f"The run was stopped after {self._lasted:,.0f} seconds.")
        if p99 > brief.p99_ms:
            misses.append(f"p99 was {p99:,.1f} ms, over the objective of {brief.p99_ms:g} ms.")
        failed, offered = timeline.failures.total(), timeline.latency.count + timeline.unsent
        if failed > offered * brief.max_failures:
            misses.append(
                f"{failed:,} of {offered:,} requests failed, over the objective of "
                f"{brief.max_failures * 100:g}%."
            )
        for load in loads if brief.max_growth_mb else []:
            if (load.growth_mb or 0) > (brief.max_growth_mb or 0):
                misses.append(
                    f"{load.part.name} gained {load.growth_mb:,.0f} MB, over the objective of "
                    f"{brief.max_growth_mb:g} MB."
                )
        return misses
