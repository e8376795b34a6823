"""`bolso load memory`: whether the API and its backends stay flat at full rate."""

import re
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil
from pydantic import HttpUrl

from loadtests.harness import seed
from loadtests.harness.api import api_processes, named_api
from loadtests.harness.books import check_books
from loadtests.harness.database import Connection, connect_to_ledger, on_each_node
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.generator import send_all
from loadtests.harness.programs import require_program
from loadtests.harness.wrk import run_wrk

WARM_UP_SHARE = 0.1
BUSIEST_BACKENDS = 4
# How far a backend's own start time may be from that of the local process with its id.
SAME_START_SECONDS = 5

_BACKENDS = """
    SELECT pid, current_setting('port') AS port, extract(epoch FROM backend_start) AS started
    FROM pg_stat_activity
    WHERE usename = current_user AND datname = current_database() AND pid <> pg_backend_pid()
"""


class Sample(NamedTuple):
    second: float
    megabytes: float
    cpu_seconds: float


class Usage(msgspec.Struct):
    process: str
    measure: str
    after_warm_up_mb: float
    end_mb: float
    peak_mb: float
    # When those first two were taken. A pool may open or close a backend during the run.
    from_second: int
    to_second: int


class MemoryReport(msgspec.Struct):
    wallets: int
    seconds: int
    per_second: int
    approvals_checked: int
    api: list[Usage]
    backends: list[Usage]


class _Sampler:
    def __init__(self, api: HttpUrl, ledger: Connection) -> None:
        self._listeners = _listeners(api)
        self._ledger = ledger
        self.started = time.monotonic()
        self.api: defaultdict[str, list[Sample]] = defaultdict(list)
        self.backends: defaultdict[str, list[Sample]] = defaultdict(list)

    def sample(self) -> None:
        for process in self._listeners:
            self.api[f"API, pid {process.pid}"].append(self._read(process, "VmRSS"))
        for backend in on_each_node(self._ledger, _BACKENDS):
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(backend["pid"])
                # Otherwise the server is elsewhere, and here its id is a stranger's.
                if abs(process.create_time() - backend["started"]) < SAME_START_SECONDS:
                    sample = self._read(process, "RssAnon")
                    name = f"Backend at port {backend['port']}, pid {process.pid}"
                    self.backends[name].append(sample)

    def _read(self, process: psutil.Process, field: str) -> Sample:
        with suppress(FileNotFoundError, ProcessLookupError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            if kibibytes := re.search(rf"{field}:\s*(\d+)", status):
                megabytes, cpu = int(kibibytes[1]) * 1024 / 1e6, process.cpu_times()
                second = time.monotonic() - self.started
                return Sample(second, round(megabytes, 1), cpu.user + cpu.system)
        raise psutil.NoSuchProcess(process.pid)


def measure_memory(seconds: int, connections: int, say: Callable[[str], None]) -> MemoryReport:
    if not psutil.LINUX:
        raise BenchmarkError("Memory is read from /proc, so this runs only on Linux.")
    require_program("wrk")
    wallets, api = seed.funded_cards(), named_api(seed.NAME)
    with connect_to_ledger() as ledger:
        sampler = _Sampler(api, ledger)
        say(f"Warming up, with a purchase on each of {wallets:,} cards")
        warm_up = send_all(api, seed.NAME, range(1, wallets + 1))
        say(f"Running at full rate for {seconds} s")
        sampler.started = time.monotonic()
        rate, tally = run_wrk(api, wallets, seconds, connections, sampler.sample)
        say("Checking the books")
        check_books(ledger, [warm_up, tally])

    warm_at = seconds * WARM_UP_SHARE
    busiest = sorted(
        sampler.backends.items(), key=lambda item: item[1][0].cpu_seconds - item[1][-1].cpu_seconds
    )[:BUSIEST_BACKENDS]
    return MemoryReport(
        wallets=wallets,
        seconds=seconds,
        per_second=round(rate),
        approvals_checked=warm_up.approved + tally.approved,
        api=[usage(name, "RSS", samples, warm_at) for name, samples in sampler.api.items()],
        backends=[usage(name, "RssAnon", samples, warm_at) for name, samples in busiest],
    )


def usage(process: str, measure: str, samples: list[Sample], warm_at: float) -> Usage:
    last = samples[-1]
    warm = next((sample for sample in samples if sample.second >= warm_at), last)
    peak = max(sample.megabytes for sample in samples)
    return Usage(
        process, measure, warm.megabytes, last.megabytes, peak, int(warm.second), int(last.second)
    )


def _listeners(api: HttpUrl) -> list[psutil.Process]:
    if not (found := api_processes(api)):
        raise BenchmarkError(
            f"No process of yours listens at {api}. To read its memory, run this on the API's "
            "machine, as its user, with a BOLSO_API_URL on loopback."
        )
    return found
