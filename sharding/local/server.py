"""One PostgreSQL server on loopback, with its data in a folder."""

import os
import pwd
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
import psycopg

from sharding.local.children import Children, stop_processes
from sharding.local.installation import Installation, LocalClusterError
from sharding.local.ports import HOST, port_is_free

SUPERUSER = "postgres"
START_SECONDS = 120

# Durability is PostgreSQL's default. `wal_level` and the slots are for moving shards online.
SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "max_connections": 300,
    "shared_buffers": "512MB",
    "max_wal_size": "4GB",
    "jit": "off",
    "wal_level": "logical",
    "max_replication_slots": 32,
    "max_wal_senders": 32,
    "max_worker_processes": 32,
}
CITUS_SETTINGS = {
    "shared_preload_libraries": "citus",
    "max_prepared_transactions": 600,
    "citus.local_hostname": HOST,
    # These nodes have no certificates, and no traffic of theirs leaves the machine.
    "citus.node_conninfo": "sslmode=disable",
    # By default, a query of all shards opens one more connection for each 10 ms that it lasts. On
    # a busy worker every poll then does, and the logins cost far more than the query.
    "citus.executor_slow_start_interval": "1s",
    "citus.enable_statistics_collection": "off",
}


@dataclass
class Server:
    installation: Installation
    folder: Path
    port: int
    password: str
    citus: bool
    process: subprocess.Popen[bytes] | None = field(default=None, init=False)

    @property
    def log(self) -> Path:
        return self.folder.with_suffix(".log")

    def url(self, database: str) -> str:
        return f"postgresql://{SUPERUSER}:{self.password}@{HOST}:{self.port}/{database}"

    def start(self, children: Children) -> None:
        self.log.touch(mode=0o600)
        if not self.folder.exists():
            self._initialize(children)
        self._end_remains()
        if not port_is_free(self.port):
            raise LocalClusterError(
                f"Port {self.port} is in use, and {self.folder} was made for it. "
                "Stop what listens there."
            )
        with as_owner(self.folder) as (path, options), self.log.open("ab") as log:
            command = [str(self.installation.bin / "postgres"), "-D", path, "-p", str(self.port)]
            # SIGINT is the fast shutdown, which waits for no client.
            self.process = children.start(command, signal.SIGINT, stdout=log, stderr=log, **options)

    def wait_until_ready(self) -> None:
        assert self.process
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(psycopg.OperationalError):
                psycopg.connect(self.url("postgres"), connect_timeout=2).close()
                return
            time.sleep(0.05)
        raise self._failure("PostgreSQL did not start")

    def _failure(self, what: str) -> LocalClusterError:
        ending = "\n".join(self.log.read_text(errors="replace").splitlines()[-5:])
        return LocalClusterError(f"{what}. {self.log} ends with:\n{ending}")

    def _initialize(self, children: Children) -> None:
        # Made under another name, so that an interrupted run leaves no half-made server.
        draft = self.folder.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        (draft / "password").write_text(self.password)
        with as_owner(draft) as (path, options), self.log.open("ab") as log:
            if "user" in options:
                for entry in (draft, draft / "password"):
                    os.chown(entry, options["user"], options["group"])
            command = [
                *(str(self.installation.bin / "initdb"), "-D", f"{path}/data", "-U", SUPERUSER),
                *("--auth=scram-sha-256", f"--pwfile={path}/password"),
                *("--encoding=UTF8", "--locale=C"),
            ]
            if children.start(command, stdout=log, stderr=log, **options).wait():
                raise self._failure("initdb failed")
        with (draft / "data/postgresql.conf").open("a") as configuration:
            for name, value in (SETTINGS | (CITUS_SETTINGS if self.citus else {})).items():
                print(f"{name} = '{value}'", file=configuration)
        (draft / "data").rename(self.folder)
        shutil.rmtree(draft)

    def _end_remains(self) -> None:
        """Clears what a killed server left, since PostgreSQL would not start beside it."""
        lock = self.folder / "postmaster.pid"
        if not lock.exists():
            return
        stop_processes(processes_in(self.folder), signal.SIGQUIT)
        # It may name a process that nobody has reaped, or after a reboot a stranger.
        lock.unlink(missing_ok=True)


def processes_in(folder: Path) -> list[psutil.Process]:
    """Every process of a server works in its data folder. A busy backend outlives the rest."""
    return [
        process
        for process in psutil.process_iter(["name", "cwd"])
        if (process.info["name"], process.info["cwd"]) == ("postgres", str(folder))
    ]


@contextmanager
def as_owner(folder: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """The folder's path for a PostgreSQL program, and how to run that: never as root."""
    if os.geteuid():
        yield str(folder), {}
        return
    accounts = {account.pw_name: account for account in pwd.getpwall()}
    owner = accounts.get("postgres") or accounts["nobody"]
    options = {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": [], "cwd": "/"}
    if all(parent.stat().st_mode & 0o001 for parent in folder.parents):
        yield str(folder), options
        return
    # Under /root, say. Handing over the open folder leaves its parents as private as they are.
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}", {**options, "pass_fds": [descriptor]}
    finally:
        os.close(descriptor)
