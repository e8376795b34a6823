"""One machine of a Patroni group: Patroni, and the PostgreSQL that it runs."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import httpx
import psutil

from sharding.local.children import Children, send_signal, stop_processes
from sharding.local.installation import LocalClusterError
from sharding.local.ports import HOST
from sharding.local.server import as_owner, give_to_owner, processes_in

SHARED_SETTINGS = Path(__file__).parents[1] / "patroni.yml"
REST_USER = "patroni"


@cache
def patroni_command() -> list[str]:
    """Finds a Python that PostgreSQL's account can run. Ours may be private to root."""
    if not find_spec("patroni"):
        raise LocalClusterError("This needs Patroni: pip install 'bolso[ha]'")
    system = f"/usr/bin/python{sys.version_info.major}.{sys.version_info.minor}"
    with as_owner(Path("/")) as (_, options):
        for python in (sys.executable, system):
            command = [python, "-S", "-m", "patroni"]
            with suppress(OSError, subprocess.CalledProcessError):
                subprocess.check_output(
                    [*command, "--version"], stderr=subprocess.STDOUT, env=_environment(), **options
                )
                return command
    raise LocalClusterError(
        f"PostgreSQL's account can't run Patroni from {sys.prefix}. Run this as another user."
    )


def _environment() -> dict[str, str]:
    """A clean environment, since a PATRONI_* or PG* variable could lead to a real cluster."""
    return {"PATH": os.defpath, "PYTHONPATH": sysconfig.get_path("purelib")}


@dataclass
class Member:
    folder: Path
    port: int
    rest_port: int
    password: str
    _patroni: psutil.Process | None = field(default=None, init=False)

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def log(self) -> Path:
        return self.folder.with_suffix(".log")

    def configure(self, settings: dict[str, Any]) -> None:
        """`settings` are this node's own. They override those that all nodes share."""
        folder = self.folder / "settings"
        self.folder.mkdir(mode=0o700)
        folder.mkdir()
        shutil.copy(SHARED_SETTINGS, folder / "1-bolso.yml")
        (folder / "2-node.yml").write_text(json.dumps(settings))
        give_to_owner(self.folder)

    def start(self, children: Children) -> None:
        with as_owner(self.folder) as (path, options), self.log.open("ab") as log:
            command = [*patroni_command(), f"{path}/settings"]
            child = children.start(command, stdout=log, stderr=log, env=_environment(), **options)
        self._patroni = psutil.Process(child.pid)

    def ask(self, method: str, path: str, body: object = None) -> httpx.Response:
        return httpx.request(
            method,
            f"http://{HOST}:{self.rest_port}{path}",
            json=body,
            auth=(REST_USER, self.password),
            timeout=1 if method == "GET" else 120,
            trust_env=False,
            # This is plain HTTP, so there are no certificates to load.
            verify=False,
        )

    def answers(self, check: str) -> bool:
        """Whether one of Patroni's health checks passes, such as /primary."""
        try:
            return self.ask("GET", check).is_success
        except httpx.TransportError:
            return False

    def processes(self) -> list[psutil.Process]:
        return [*filter(None, [self._patroni]), *processes_in(self.folder / "data")]

    def crash_postgresql(self) -> None:
        send_signal(processes_in(self.folder / "data"), signal.SIGKILL)

    def switch_off(self) -> None:
        """Stops at once, with no checkpoint. SIGQUIT only lets PostgreSQL free shared memory."""
        if self._patroni:
            stop_processes([self._patroni], signal.SIGKILL)
        self._patroni, server = None, processes_in(self.folder / "data")
        send_signal(server, signal.SIGQUIT)
        stop_processes(server, signal.SIGCONT)


def freeze(processes: list[psutil.Process]) -> None:
    """Acts like a loss of power or network: nothing answers, and no socket closes."""
    send_signal(processes, signal.SIGSTOP)
