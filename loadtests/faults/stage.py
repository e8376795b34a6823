"""A cluster, API processes and background workers of the campaign's own, with default settings."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import psutil
import psycopg

from app.local.deployment import BOLSO, Service, ledger_settings
from app.platform.identity.callers import Role
from app.platform.identity.signer import sign_token
from app.platform.settings import SignerSettings
from loadtests.faults.disk import NoDiskError, SmallDisk
from loadtests.faults.history import COORDINATOR
from loadtests.harness.client import TOKEN_HOURS
from loadtests.harness.errors import BenchmarkError
from schema.migrate import migrate
from sharding.local.children import is_running
from sharding.local.cluster import DATABASE, LocalCluster
from sharding.local.ports import HOST, free_ports

CITUS_WORKERS = 2
BACKGROUND_WORKERS = 2
START_SECONDS = 180


def wait_until(check: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not check():
        if time.monotonic() > deadline:
            raise BenchmarkError(f"Gave up waiting until {what}.")
        time.sleep(0.1)


class Stage:
    def __init__(self, folder: Path, apis: int, disk_bytes: int) -> None:
        self.cluster = LocalCluster(folder, CITUS_WORKERS)
        self.ports = dict(zip((f"api-{n}" for n in range(apis)), free_ports(apis), strict=True))
        self.background = [f"worker-{n}" for n in range(BACKGROUND_WORKERS)]
        self.workers = [f"node-{n + 1}" for n in range(CITUS_WORKERS)]
        # The last worker's. Otherwise, why there is none.
        self.disk = SmallDisk(self.cluster.folder / self.workers[-1], disk_bytes)
        self.no_disk: str | None = None
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._log_starts: dict[str, int] = {}

    @contextmanager
    def running(self, sink: dict[str, str]) -> Iterator[None]:
        """With the nodes up and migrated. `start_services` does the rest."""
        with ExitStack() as stack:
            stack.callback(self.disk.unmount)
            stack.enter_context(self.cluster.running())
            self.nodes = dict(zip([COORDINATOR, *self.workers], self.cluster.servers, strict=True))
            migrate(self.cluster.admin_url, self.cluster.service_url)
            self.kill(self.workers[-1])
            try:
                self.disk.mount()
            except NoDiskError as error:
                self.no_disk = str(error)
            self.start(self.workers[-1])
            settings = ledger_settings(self.cluster, self.cluster.folder)
            settings["BOLSO_API_URL"] = f"http://{HOST}:{self.ports['api-0']}"
            inherited = {k: v for k, v in os.environ.items() if not k.startswith("BOLSO_")}
            self.environment = inherited | settings | sink
            key = Path(settings["BOLSO_SIGNING_KEY_FILE"])
            signer = SignerSettings(
                jwt_issuer="bolso-dev", jwt_audience="bolso", signing_key_file=key
            )
            self.token = sign_token(signer, Role.ADMIN, "campaign", hours=TOKEN_HOURS)
            yield

    def start_services(self, hold_seconds_by_mcc: dict[str, int]) -> None:
        self.start(*self.background, *self.ports)
        url = f"{self.environment['BOLSO_API_URL']}/v1/program"
        headers = {"Authorization": f"Bearer {self.token}"}
        with httpx.Client(headers=headers, timeout=START_SECONDS, trust_env=False) as http:

            def is_set() -> bool:
                program = http.get(url).json() | {"hold_seconds_by_mcc": hold_seconds_by_mcc}
                return http.put(url, json=program).is_success

            wait_until(is_set, "the program is set")

    def start(self, *names: str) -> None:
        """Returns once they answer."""
        for name in names:
            self._launch(name)
        for name in names:
            if name in self.nodes:
                self.nodes[name].wait_until_ready()
            else:
                wait_until(partial(self._has_started, name), f"{name} has started")

    def _has_started(self, name: str) -> bool:
        """One that can't reach the coordinator ends at once, and a supervisor tries again."""
        if self.has_ended(name):
            self._launch(name)
        if port := self.ports.get(name):
            return Service(name, self._processes[name], None, f"http://{HOST}:{port}").is_ready()
        with self._log(name).open("rb") as log:
            log.seek(self._log_starts[name])
            return b"worker_started" in log.read()

    def _log(self, name: str) -> Path:
        return self.cluster.folder / f"{name}.log"

    def has_ended(self, name: str) -> bool:
        return self._process(name).poll() is not None

    def freeze(self, name: str) -> list[psutil.Process]:
        """The parent first, so that it starts no process that we miss."""
        if self.has_ended(name):
            raise BenchmarkError(f"{name} had ended by itself.")
        parent = psutil.Process(self._process(name).pid)
        parent.suspend()
        wait_until(lambda: parent.status() == psutil.STATUS_STOPPED, f"{name} has stopped")
        processes = [parent, *parent.children()]
        send(signal.SIGSTOP, processes)
        return processes

    def kill(self, name: str) -> None:
        send(signal.SIGKILL, processes := self.freeze(name))
        self._process(name).wait()
        wait_until(lambda: not any(map(is_running, processes)), f"{name} has died")

    def connect(self, node: str = COORDINATOR) -> psycopg.Connection[tuple[Any, ...]]:
        return psycopg.connect(self.nodes[node].url(DATABASE), autocommit=True, connect_timeout=30)

    def rows(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        with self.connect() as connection:
            return connection.execute(query.encode(), parameters or None).fetchall()

    def placements(self) -> dict[int, str]:
        names = {server.port: name for name, server in self.nodes.items()}
        query = """
            SELECT shardid, nodeport FROM pg_dist_shard JOIN pg_dist_shard_placement USING (shardid)
            WHERE logicalrelid = 'wallets'::regclass
        """
        return {shard: names[port] for shard, port in self.rows(query)}

    def _process(self, name: str) -> subprocess.Popen[bytes]:
        process = self.nodes[name].process if name in self.nodes else self._processes[name]
        assert process
        return process

    def _launch(self, name: str) -> None:
        if name in self.nodes:
            return self.nodes[name].start(self.cluster.children)
        arguments = ["serve", f"--port={self.ports[name]}"] if name in self.ports else ["worker"]
        with self._log(name).open("ab") as log:
            self._log_starts[name] = log.tell()
            self._processes[name] = self.cluster.children.start(
                [*BOLSO, *arguments], env=self.environment, stdout=log, stderr=log
            )


def send(number: int, processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
