"""The campaign's own cluster, API processes and background workers, which it can stop by name."""

import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from pydantic import HttpUrl

from app.local.deployment import Service, wait_until
from loadtests.faults.disk import NoDiskError, SmallDisk
from loadtests.faults.history import COORDINATOR
from loadtests.harness.deployment import deploy
from loadtests.harness.errors import BenchmarkError
from sharding.connections import Connection, connect
from sharding.local.children import is_running
from sharding.local.cluster import DATABASE, LocalCluster
from sharding.local.ports import HOST, free_ports

CITUS_WORKERS = ["node-1", "node-2"]
BACKGROUND_WORKERS = ["worker-0", "worker-1"]
# This node's data is on a disk that can be filled.
SMALL_DISK_NODE = CITUS_WORKERS[-1]

_PLACEMENTS = """
    SELECT shardid, nodeport FROM pg_dist_shard JOIN pg_dist_shard_placement USING (shardid)
    WHERE logicalrelid = 'wallets'::regclass
"""


class CampaignDeployment:
    def __init__(self, folder: Path, apis: int, disk_bytes: int) -> None:
        self.cluster = LocalCluster(folder, len(CITUS_WORKERS))
        self.apis = {
            f"api-{number}": HttpUrl(f"http://{HOST}:{port}")
            for number, port in enumerate(free_ports(apis))
        }
        self.disk = SmallDisk(self.cluster.folder / SMALL_DISK_NODE, disk_bytes)
        self.why_no_disk: str | None = None
        self._services: dict[str, Service] = {}

    @contextmanager
    def running(self, settings: dict[str, str]) -> Iterator[None]:
        """Starts only the database nodes. Every setting that is not given has its default."""
        with ExitStack() as stack:
            stack.callback(self.disk.unmount)
            stack.enter_context(self.cluster.running())
            self.nodes = dict(zip([COORDINATOR, *CITUS_WORKERS], self.cluster.servers, strict=True))
            self.bolso = stack.enter_context(deploy(self.cluster, (), **settings))
            self.kill(SMALL_DISK_NODE)
            try:
                self.disk.mount()
            except NoDiskError as error:
                self.why_no_disk = str(error)
            self.start(SMALL_DISK_NODE)
            yield

    def start(self, *names: str) -> None:
        """Returns once they answer."""
        for name in names:
            self._launch(name)
        for name in names:
            if name in self.nodes:
                self.nodes[name].wait_until_ready()
            else:
                wait_until(partial(self._is_ready_or_restart, name), f"{name} has started")

    def has_ended(self, name: str) -> bool:
        return self._process(name).poll() is not None

    def freeze(self, name: str) -> list[psutil.Process]:
        """Stops the parent first, so that it can't start a process that stays unfrozen."""
        if self.has_ended(name):
            raise BenchmarkError(f"{name} had ended by itself.")
        parent = psutil.Process(self._process(name).pid)
        parent.suspend()
        wait_until(lambda: parent.status() == psutil.STATUS_STOPPED, f"{name} has stopped")
        send_signal(processes := [parent, *parent.children()], signal.SIGSTOP)
        return processes

    def kill(self, name: str) -> None:
        send_signal(processes := self.freeze(name), signal.SIGKILL)
        self._process(name).wait()
        wait_until(lambda: not any(map(is_running, processes)), f"{name} has died")

    def connect(self, node: str = COORDINATOR) -> Connection:
        return connect(self.nodes[node].url(DATABASE), connect_timeout=30)

    def rows(self, query: str, *parameters: object) -> list[Any]:
        with self.connect() as connection:
            return connection.execute(query.encode(), parameters or None).fetchall()

    def placements(self) -> dict[int, str]:
        names = {server.port: name for name, server in self.nodes.items()}
        return {shard: names[port] for shard, port in self.rows(_PLACEMENTS)}

    def _process(self, name: str) -> subprocess.Popen[bytes]:
        process = (self.nodes.get(name) or self._services[name]).process
        assert process
        return process

    def _launch(self, name: str) -> None:
        if name in self.nodes:
            self.nodes[name].start(self.cluster.children)
        elif name in self.apis:
            self._services[name] = self.bolso.launch_api(self.apis[name].port or 0, 1, name)
        else:
            self._services[name] = self.bolso.launch("worker", name=name)

    def _is_ready_or_restart(self, name: str) -> bool:
        """A process that can't reach the coordinator ends at once. A supervisor would retry too."""
        if self.has_ended(name):
            self._launch(name)
        return self._services[name].is_ready()


def send_signal(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
