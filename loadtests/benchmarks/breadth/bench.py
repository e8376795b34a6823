"""A running ledger with its API and worker, and the ways to time something on it."""

import json
import os
import secrets
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import msgspec
import psutil
from pydantic import HttpUrl

from app.ledger.running import run_with_services
from app.local.deployment import BOLSO
from app.platform.identity.callers import Role
from app.platform.identity.signer import sign_token
from app.platform.settings import SignerSettings
from loadtests.benchmarks.breadth.ledger import Ledger, catch_up, tidy
from loadtests.harness.client import TOKEN_HOURS
from loadtests.harness.deployment import extra_api
from loadtests.harness.errors import BenchmarkError
from sharding.connections import Connection, connect
from sharding.local.children import stop_processes

ANSWER_SECONDS = 900
PATIENCE_SECONDS = 3600
# uvicorn closes a connection that has idled for 5 seconds.
IDLE_SECONDS = 2

_WAITING = (
    "SELECT 1 FROM requests WHERE due_at < now() LIMIT 1",
    "SELECT 1 FROM funding_pages WHERE credited_at IS NULL LIMIT 1",
)


class Figure(msgspec.Struct, omit_defaults=True):
    value: float
    unit: str = "ms"
    # How many things it had to deal with, where that differs between ledgers.
    work: int | None = None
    # Of the largest process of Bolso meanwhile.
    megabytes: int | None = None


class Scenario(NamedTuple):
    """Rows that share their set-up, and so run together. It leaves the ledger fit for any other."""

    group: str
    # Each begins with an endpoint or a command. What follows a comma tells rows apart.
    rows: tuple[str, ...]
    measure: Callable[["Bench"], Iterable[Figure]]
    needs_citus: bool = False


class Ran(NamedTuple):
    output: str
    seconds: float
    megabytes: int

    @property
    def json(self) -> Any:
        return json.loads(self.output)

    def figure(self, work: int | None = None) -> Figure:
        return Figure(round(self.seconds * 1000), work=work, megabytes=self.megabytes)


def fresh_id() -> str:
    return f"breadth-{secrets.token_hex(8)}"


@dataclass
class Bench:
    ledger: Ledger
    api: HttpUrl
    admin: Connection
    scratch: Path
    # Of each run of purchases.
    seconds: int
    # Purchases a second, once that is known.
    peak: float | None = None

    def __post_init__(self) -> None:
        self.population = self.ledger.population
        # It adds much less to a latency than httpx does.
        self._http = HTTPConnection(f"{self.api.host}:{self.api.port}", timeout=ANSWER_SECONDS)
        self._used_at = 0.0
        self._token = sign_token(SignerSettings(), Role.ADMIN, "load-admin", hours=TOKEN_HOURS)
        self._worker: subprocess.Popen[bytes] | None = None

    def request(self, method: str, path: str, body: object = None) -> tuple[bytes, float]:
        """The answer, and its seconds. Text is sent as a file."""
        content = body.encode() if isinstance(body, str) else msgspec.json.encode(body)
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Content-Type": "text/csv" if isinstance(body, str) else "application/json",
        }
        if time.monotonic() - self._used_at > IDLE_SECONDS:
            self._http.close()
            self._http.connect()
        began, self._used_at = time.perf_counter(), 0
        self._http.request(method, path, content if body else None, headers)
        answer = self._http.getresponse()
        text, seconds = answer.read(), time.perf_counter() - began
        self._used_at = time.monotonic()
        if answer.status >= 300:
            raise BenchmarkError(f"{method} {path} was answered {answer.status} {text[:500]!r}")
        return text, seconds

    def call(self, method: str, path: str, body: object = None) -> Any:
        return json.loads(self.request(method, path, body)[0])

    def bolso(self, *arguments: object, settings: Mapping[str, str] = {}) -> Ran:
        """Times a command whole, start-up included."""
        command, began, most = [*BOLSO, *map(str, arguments)], time.monotonic(), 0
        with (
            ThreadPoolExecutor(1) as thread,
            subprocess.Popen(
                command,
                env={**os.environ, **settings},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            ) as process,
        ):
            job = thread.submit(lambda: (process.communicate(), time.monotonic()))
            try:
                while wait([job], 0.5).not_done:
                    most = max(most, _largest_process())
            finally:
                process.terminate()
        (output, errors), ended = job.result()
        if process.returncode:
            raise BenchmarkError(f"`bolso {arguments[0]}` failed: {(output + errors)[-1000:]}")
        return Ran(output, ended - began, most or _largest_process())

    def events(self) -> int:
        [(count,)] = self.admin.execute("SELECT sum(version) FROM wallets")
        return int(count)

    def start_worker(self) -> None:
        if not self._worker:
            log = self.scratch / "worker.log"
            with log.open("w") as file:
                self._worker = subprocess.Popen([*BOLSO, "worker"], stdout=file, stderr=file)
            self.wait_until(lambda: "worker_started" in log.read_text())

    def stop_worker(self) -> None:
        if self._worker and self._worker.poll() is None:
            stop_processes([psutil.Process(self._worker.pid)])
            self._worker.wait()
        self._worker = None

    def wait_until(self, done: Callable[[], object]) -> None:
        """For something that the worker does."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not done():
            if not self._worker or self._worker.poll() is not None or time.monotonic() > deadline:
                words = (self.scratch / "worker.log").read_text()[-1000:]
                raise BenchmarkError(f"The worker did not do its job. {words}")
            time.sleep(0.1)

    def let_worker_finish(self) -> None:
        self.wait_until(lambda: not any(self.admin.execute(query).rowcount for query in _WAITING))

    def close(self) -> None:
        self.stop_worker()
        self._http.close()


@contextmanager
def open_bench(ledger: Ledger, seconds: int) -> Iterator[Bench]:
    with (
        connect(ledger.cluster.admin_url) as admin,
        # Beside the ledger, since a backup is as large as that.
        TemporaryDirectory(prefix="scratch-", dir=ledger.cluster.folder) as scratch,
        (log := Path(scratch, "api.log")).open("w") as log_file,
        extra_api(output=log_file) as api,
    ):
        os.environ["BOLSO_API_URL"] = str(api)
        bench = Bench(ledger, api, admin, Path(scratch), seconds)
        try:
            # Or the worker would start a settlement amid some row.
            program = bench.call("GET", "/v1/program") | {"fees": {"settle_after_days": None}}
            bench.call("PUT", "/v1/program", program)
            run_with_services(catch_up, timeout_seconds=60)
            tidy(ledger.cluster)
            bench.start_worker()
            bench.wait_until(lambda: "cards_preloaded" in log.read_text())
            yield bench
        finally:
            bench.close()


def _largest_process() -> int:
    sizes = [0]
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.name() != "postgres":
                sizes.append(process.memory_info().rss // 2**20)
    return max(sizes)
