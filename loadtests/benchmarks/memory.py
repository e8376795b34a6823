"""`bolso load memory`: whether the API and its backends stay flat at full rate."""

import time
from collections import defaultdict
from contextlib import suppress
from heapq import nlargest
from typing import NamedTuple

import msgspec
import psutil

from loadtests.benchmarks.purchases import Purchases, Say
from loadtests.harness.api import api_processes
from loadtests.harness.database import connect_to_ledger, on_each_node
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.programs import require_program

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


Samples = defaultdict[str, list[Sample]]


class MemoryUse(msgspec.Struct):
    process: str
    measure: str
    after_warm_up_mb: float
    end_mb: float
    peak_mb: float
    # When the warm and the last sample were taken. A backend may live for part of the run.
    from_second: int
    to_second: int


class MemoryReport(msgspec.Struct):
    wallets: int
    seconds: int
    per_second: int
    approvals_checked: int
    api: list[MemoryUse]
    backends: list[MemoryUse]


def measure_memory(seconds: int, connections: int | None, say: Say) -> MemoryReport:
    if not psutil.LINUX:
        raise BenchmarkError("Memory is read from /proc, so this runs only on Linux.")
    require_program("wrk")
    purchases = Purchases.at_named_api(say, connections)
    if not (listeners := api_processes(purchases.api)):
        raise BenchmarkError(
            f"No process of yours listens at {purchases.api}. To read its memory, run this on the "
            "API's machine, as its user, with a BOLSO_API_URL on loopback."
        )
    api: Samples = defaultdict(list)
    backends: Samples = defaultdict(list)

    def read(process: psutil.Process, only_private: bool) -> Sample:
        memory, cpu = process.memory_info(), process.cpu_times()
        size = memory.rss - memory.shared if only_private else memory.rss
        return Sample(time.monotonic() - started, round(size / 1e6, 1), cpu.user + cpu.system)

    def sample() -> None:
        for process in listeners:
            api[f"API, pid {process.pid}"].append(read(process, only_private=False))
        for backend in on_each_node(ledger, _BACKENDS):
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(backend["pid"])
                # If the server is on another machine, this id belongs to an unrelated process.
                is_local = abs(process.create_time() - backend["started"]) < SAME_START_SECONDS
                # A backend that is just ending has no memory.
                if is_local and (now := read(process, only_private=True)).megabytes:
                    backends[f"Backend at port {backend['port']}, pid {process.pid}"].append(now)

    purchases.warm_up()
    say(f"Running at full rate for {seconds} s")
    with connect_to_ledger() as ledger:
        started = time.monotonic()
        rate = purchases.at_full_rate(seconds, sample)
    warm_at = seconds * WARM_UP_SHARE
    busiest = nlargest(
        BUSIEST_BACKENDS, backends.items(), lambda of: of[1][-1].cpu_seconds - of[1][0].cpu_seconds
    )
    return MemoryReport(
        wallets=purchases.cards,
        seconds=seconds,
        per_second=round(rate),
        approvals_checked=purchases.check_books(),
        api=[summarize(name, "RSS", samples, warm_at) for name, samples in api.items()],
        backends=[summarize(name, "RssAnon", samples, warm_at) for name, samples in busiest],
    )


def summarize(process: str, measure: str, samples: list[Sample], warm_at: float) -> MemoryUse:
    last = samples[-1]
    warm = next((sample for sample in samples if sample.second >= warm_at), last)
    peak = max(sample.megabytes for sample in samples)
    return MemoryUse(
        process, measure, warm.megabytes, last.megabytes, peak, int(warm.second), int(last.second)
    )
