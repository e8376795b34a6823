"""`bolso load books`: times the back office's jobs on a ledger of its own, and under purchases."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import httpx
import msgspec
import psutil

from app.books.history import connect
from app.identity.callers import Role
from app.identity.signer import sign_token
from app.ledger.calendar import DAY
from app.ledger.ids import EMPLOYER
from app.settings import AdminSettings, SignerSettings
from loadtests import seed
from loadtests.api import named_api
from loadtests.books_history import History
from loadtests.company import made_up_cpf
from loadtests.generator import send_all, send_until
from loadtests.percentiles import Percentiles
from loadtests.planner.trial import Trial, running
from loadtests.workload import BenchmarkError
from loadtests.wrk import run_wrk
from sharding.local.children import end

POCKETS = ("Refeição", "Alimentação", "Mobilidade", "Saúde", "Saldo livre")
SMALL_DAY_EVENTS = 1_000
EVENTS_PER_WALLET = 10
MAX_HISTORY_WALLETS = 200_000
PEAK_SECONDS, PEAK_CONNECTIONS = 5, 256
# A job under purchases is stopped after this long, if that harms nothing.
LOADED_SECONDS = 30


class Job(msgspec.Struct):
    name: str
    size: int
    seconds: float
    # The most that any one process of Bolso took meanwhile.
    megabytes: int


class BooksReport(msgspec.Struct):
    jobs: list[Job] = []
    # A merchant's balance, by the number of closed days.
    balance_ms: dict[int, float] = {}
    purchases_per_second: int = 0
    # By what ran meanwhile.
    purchases: dict[str, Percentiles] = {}


def measure_books(
    credits_: int, events: int, days: int, workers: int, loaded: bool, say: Callable[[str], None]
) -> BooksReport:
    cards = max(1, credits_ // len(POCKETS))
    say(f"Starting a ledger with {cards:,} wallets")
    with running(Trial(workers, None, cards, 1), with_worker=False), TemporaryDirectory() as folder:
        bench = _Bench(cards, Path(folder, "funding.csv"), say)
        big_days = bench.write_history(events, days, 1 + loaded)
        bench.timed("close-day", events, "close-day", f"--date={big_days[0]}")
        if loaded:
            bench.find_peak()
            bench.under_purchases("close-day", lambda: _bolso("close-day"))
        with _worker():
            bench.timed("verify", None, "verify")
            bench.timed("fund", cards * len(POCKETS), *bench.fund("alone"))
            if loaded:
                bench.under_purchases("nothing", lambda: time.sleep(PEAK_SECONDS))
                bench.under_purchases("balance", bench.balance_ms)
                bench.under_purchases("verify", lambda: _bolso("verify", seconds=LOADED_SECONDS))
                bench.under_purchases("fund", lambda: _bolso(*bench.fund("loaded")))
    return bench.report


class _Bench:
    def __init__(self, cards: int, file: Path, say: Callable[[str], None]) -> None:
        self._cards, self._file, self._say = cards, file, say
        self._api, self.report = named_api(seed.NAME), BooksReport()
        token = sign_token(SignerSettings(), Role.ADMIN, "load-admin")
        self._http = httpx.Client(
            base_url=f"{self._api}v1",
            headers={"Authorization": f"Bearer {token}"},
            timeout=300,
            trust_env=False,
        )

    def write_history(self, events: int, days: int, big_days: int) -> list[object]:
        """Closes `days` small days, and returns the big ones that follow, which are left open."""
        program = self._http.get("program").json() | {"fees": {"settle_after_days": None}}
        self._http.put("program", json=program).raise_for_status()
        with connect(AdminSettings().admin_database_url.get_secret_value()) as admin:
            history = History(admin, min(events // EVENTS_PER_WALLET + 1, MAX_HISTORY_WALLETS))
            today = history.calendar.day_of(datetime.now(UTC))
            dates = [today - back * DAY for back in range(days + big_days, 0, -1)]
            self._say(f"Closing {days} days of {SMALL_DAY_EVENTS:,} events")
            for number, day in enumerate(dates[:days], 1):
                history.write_day(day, SMALL_DAY_EVENTS)
                if number in (1, days):
                    admin.execute("VACUUM ANALYZE ledger_events")
                    _bolso("close-day", f"--date={day}")
                    self.report.balance_ms[number] = self.balance_ms()
            self._say(f"Writing {events * big_days:,} events")
            for day in dates[days:]:
                history.write_day(day, events)
            history.finish()
            # As autovacuum would have by the end of a real day.
            admin.execute("VACUUM ANALYZE")
        return list(dates[days:])

    def balance_ms(self) -> float:
        seconds = []
        for _ in range(15):
            began = time.perf_counter()
            self._http.get("merchants/merchant-1/balance").raise_for_status()
            seconds.append(time.perf_counter() - began)
        return round(statistics.median(seconds) * 1000, 1)

    def fund(self, external_id: str) -> list[str]:
        """Deposits the money, writes the file, and returns the command that uploads it."""
        employer = EMPLOYER.format(EMPLOYER.derive(seed.NAME))
        money = {"external_id": external_id, "amount": self._cards * len(POCKETS) * 2_000_00}
        self._http.post(f"employers/{employer}/deposits", json=money).raise_for_status()
        with self._file.open("w", encoding="cp1252") as file:
            print("CPF", "Nome", *POCKETS, sep=";", file=file)
            for n in range(1, self._cards + 1):
                amounts = [f"1.{(n + more) % 1000:03},50" for more in range(len(POCKETS))]
                print(made_up_cpf(n), f"Titular {n}", *amounts, sep=";", file=file)
        return ["fund", str(self._file), f"--employer={employer}", f"--external-id={external_id}"]

    def timed(self, name: str, size: int | None, *command: str) -> None:
        self._say(f"Timing {name}")
        began, most = time.monotonic(), 0
        with ThreadPoolExecutor(1) as thread:
            job = thread.submit(lambda: (_bolso(*command), time.monotonic()))
            while not job.done():
                most = max(most, _largest_process())
                time.sleep(0.5)
        result, ended = job.result()
        self.report.jobs.append(Job(name, size or result["events"], round(ended - began, 1), most))

    def find_peak(self) -> None:
        send_all(self._api, seed.NAME, range(1, self._cards + 1))
        peak, _ = run_wrk(self._api, self._cards, PEAK_SECONDS, PEAK_CONNECTIONS)
        self.report.purchases_per_second = round(peak / 2)

    def under_purchases(self, name: str, job: Callable[[], object]) -> None:
        rate = self.report.purchases_per_second
        self._say(f"{rate:,} purchases a second, during {name}")
        with ThreadPoolExecutor(1) as thread:
            working = thread.submit(job)
            timings = send_until(self._api, seed.NAME, self._cards, rate, working.done)
        working.result()
        self.report.purchases[name] = Percentiles.of(timings.until_answered)


def _bolso(*arguments: str, seconds: float | None = None) -> Any:
    command = [sys.executable, "-m", "bolso", *arguments, "--json"]
    with TemporaryFile() as out, subprocess.Popen(command, stdout=out) as process:
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            return process.kill()
        out.seek(0)
        if status:
            raise BenchmarkError(f"`bolso {arguments[0]}` failed: {out.read(2000).decode()}")
        return json.load(out)


@contextmanager
def _worker() -> Iterator[None]:
    """Only once the days are closed, or it would close them first."""
    with subprocess.Popen([sys.executable, "-m", "bolso", "worker"], stdout=sys.stderr) as worker:
        try:
            with connect(AdminSettings().admin_database_url.get_secret_value()) as admin:
                while admin.execute("SELECT 1 FROM outbox LIMIT 1").rowcount and not worker.poll():
                    time.sleep(1)
            yield
        finally:
            end([psutil.Process(worker.pid)])


def _largest_process() -> int:
    sizes = [0]
    for process in psutil.Process(os.getpid()).children(recursive=True):
        with suppress(psutil.Error):
            if process.name() != "postgres":
                sizes.append(process.memory_info().rss // 2**20)
    return max(sizes)
