"""Reads what each part of a deployment has used so far: processor time, memory, rows and WAL.

A database node reads its own /proc for us, so it may be in a container or on another machine.
That takes a superuser. Without one, a node's processor time and memory stay unknown.
"""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

import msgspec
import psutil
import psycopg
from psycopg import sql
from pydantic import HttpUrl
from tenacity import retry, retry_if_exception_message, stop_after_attempt

from app.operations.cluster.ledger import connect_to_coordinator
from app.platform.settings import DatabaseSettings
from loadtests.harness.api import api_processes
from loadtests.harness.database import admin_url
from sharding.cluster.coordinator import ClusterError, Coordinator
from sharding.connections import url_of_node
from sharding.local.cpu_caps import read_cap
from sharding.shard_map import Node

# One plain PostgreSQL is a worker. "jobs" is `bolso worker`, and "machine" the one we run on.
Role = Literal["api", "jobs", "coordinator", "worker", "generator", "machine"]
Ask = Callable[[str], list[Any]]

TICKS_PER_SECOND = 100
MAX_REST_SECONDS = 5
ANSWER_SECONDS = 10
BOOT_ID = "/proc/sys/kernel/random/boot_id"

_IDENTITY = "SELECT ledger_id, current_setting('is_superuser')::boolean AS super FROM ledger"
_COUNTERS = """
    SELECT pg_current_wal_lsn() - '0/0' AS wal_bytes, tup_inserted + tup_updated AS rows {}
    FROM pg_stat_database WHERE datname = current_database()
"""
# The postmaster's line includes the time of the backends that have ended.
_PROCESSES = r""", (
    SELECT json_agg(ARRAY[
        pg_read_file('/proc/' || pid || '/stat', 0, 2000, true),
        substring(pg_read_file('/proc/' || pid || '/status', 0, 2000, true), 'RssAnon:\s*(\d+)')])
    FROM (
        SELECT pid::text FROM pg_stat_activity
        UNION SELECT substring(pg_read_file('/proc/self/status', 0, 2000), 'PPid:\s*(\d+)')
    ) AS pids) AS processes
"""


class Part(msgspec.Struct, frozen=True):
    name: str
    role: Role
    # The most that it could use. None if that is unknown.
    cores: float | None
    # Whether it shares the machine that we run on.
    local: bool = True


# The cores that each part used, on average.
Usage = dict[Part, float]


class Reading(msgspec.Struct):
    cpu_seconds: float | None = None
    megabytes: float | None = None
    rows: int | None = None
    wal_bytes: int | None = None


class Meters:
    def __init__(self, api: HttpUrl, coordinator: Coordinator, stack: ExitStack) -> None:
        self._coordinator, self._stack = coordinator, stack
        self._ledger_id = coordinator.ask_here(_IDENTITY)[0]["ledger_id"]
        # The database nodes that have failed to answer, even once.
        self.lost: set[Part] = set()
        self._nodes: dict[Node | None, Ask] = {}
        self._meters: dict[Part, Callable[[], Reading]] = {}
        listeners = api_processes(api)
        supervisors = {process.ppid() for process in listeners}
        servers = [process for process in listeners if process.pid not in supervisors]
        for role, name, processes in (("api", "API", servers), ("jobs", "Jobs", _job_processes())):
            for number, process in enumerate(processes, 1):
                part = Part(f"{name} {number}", role, cores=1)  # type: ignore[arg-type]
                self._meters[part] = partial(_read_process, process)
        self._meters[Part("This machine", "machine", psutil.cpu_count())] = _read_machine
        self.shards = len(coordinator.shards()) if coordinator.is_distributed() else 0
        self.find_nodes()

    def find_nodes(self) -> None:
        """Adds the nodes that have joined since the last call."""
        members = self._coordinator.registered_nodes() if self.shards else []
        workers = [m.node for m in members if m.active and not m.is_coordinator]
        for node in [None, *workers]:
            if node not in self._nodes:
                ask = self._ask_function(node) if node else partial(_ask, self._coordinator)
                name = f"Worker {node}" if node else "Coordinator" if workers else "PostgreSQL"
                part, meter = _meter_node(
                    ask, name, "worker" if node or not workers else "coordinator"
                )
                self._nodes[node], self._meters[part] = ask, meter

    def read(self) -> dict[Part, Reading]:
        """Leaves out a part that does not answer."""
        readings = {}
        for part, meter in self._meters.items():
            try:
                readings[part] = meter()
            except psutil.Error:
                pass
            except (psycopg.Error, ClusterError):
                self.lost.add(part)
        return readings

    @contextmanager
    def usage(self) -> Iterator[Usage]:
        """The result is filled in when the block ends."""
        usage: Usage = {}
        before, began = self.read(), time.monotonic()
        yield usage
        after, seconds = self.read(), time.monotonic() - began
        for part in before.keys() & after.keys():
            used = (after[part].cpu_seconds or 0) - (before[part].cpu_seconds or 0)
            usage[part] = max(0, used) / seconds

    def at_rest(self, seconds: float) -> Usage:
        with self.usage() as usage:
            time.sleep(min(seconds, MAX_REST_SECONDS))
        return usage

    def _ask_function(self, node: Node) -> Ask:
        """Connects directly if it can, since each query would add to the coordinator's load."""
        url = url_of_node(self._coordinator.url, node)
        with suppress(psycopg.Error):
            direct = self._stack.enter_context(connect_to_coordinator(url))
            if direct.ask_here(_IDENTITY)[0]["ledger_id"] == self._ledger_id:
                return partial(_ask, direct)
        return partial(self._ask_through_coordinator, node)

    def _ask_through_coordinator(self, node: Node, query: str) -> list[Any]:
        with self._coordinator.cut_after(ANSWER_SECONDS):
            rows = self._coordinator.ask([node], query)[node]
        if isinstance(rows, ClusterError):
            raise rows
        return rows


@contextmanager
def open_meters(api: HttpUrl) -> Iterator[Meters]:
    url = admin_url() or DatabaseSettings().database_url.get_secret_value()
    with ExitStack() as stack:
        yield Meters(api, stack.enter_context(connect_to_coordinator(url)), stack)


def _ask(node: Coordinator, query: str) -> list[Any]:
    with node.cut_after(ANSWER_SECONDS):
        return node.ask_here(query)


def _meter_node(ask: Ask, name: str, role: Role) -> tuple[Part, Callable[[], Reading]]:
    def read_file(path: str) -> str:
        query = f"SELECT pg_read_file({sql.quote(path)}, 0, 200000, true) AS text"
        return ask(query)[0]["text"] or ""

    if not (ask(_IDENTITY)[0]["super"] and (boot_id := read_file(BOOT_ID))):
        part = Part(name, role, cores=None, local=False)
        return part, lambda: Reading(**ask(_COUNTERS.format(""))[0])
    cores = read_cap(read_file) or read_file("/proc/stat").count("\ncpu")
    local = psutil.LINUX and boot_id == Path(BOOT_ID).read_text()

    # The query fails if a backend ends between the opening of its file and the reading.
    @retry(
        retry=retry_if_exception_message(match=r"(?s).*/proc/\d"),
        stop=stop_after_attempt(5),
        reraise=True,
    )
    def read() -> Reading:
        [counters] = ask(_COUNTERS.format(_PROCESSES))
        processes = [(stat, memory) for stat, memory in counters.pop("processes") if stat]
        # utime, stime, cutime and cstime, counted from after the name, which may hold spaces.
        ticks = sum(int(t) for stat, _ in processes for t in stat.rpartition(")")[2].split()[11:15])
        # The largest process counts, since the sum would rise and fall with the pools.
        kibibytes = max(int(memory or 0) for _, memory in processes)
        return Reading(ticks / TICKS_PER_SECOND, kibibytes * 1024 / 1e6, **counters)

    return Part(name, role, cores, local), read


def _read_process(process: psutil.Process) -> Reading:
    times = process.cpu_times()
    return Reading(times.user + times.system, process.memory_info().rss / 1e6)


def _read_machine() -> Reading:
    times = psutil.cpu_times()
    busy = ("user", "nice", "system", "irq", "softirq", "steal")
    return Reading(sum(getattr(times, name, 0) for name in busy))


def _job_processes() -> list[psutil.Process]:
    """Each `bolso worker` of this ledger that runs on this machine."""
    url = os.environ.get("BOLSO_DATABASE_URL")
    return [
        process
        for process in psutil.process_iter(["cmdline", "environ"])
        if re.search(r"bolso worker( |$)", " ".join(process.info["cmdline"] or []))
        and (process.info["environ"] or {}).get("BOLSO_DATABASE_URL") == url
    ]
