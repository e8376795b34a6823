"""Child processes that are written down, so that the next run can end what a `kill -9` left."""

import fcntl
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from sharding.local.installation import LocalClusterError

STOP_SECONDS = 30
# A child's id, when it started, and the signal that stops it.
_ENTRY = re.compile(r"^(\d+) ([\d.]+) (\d+)\n", re.MULTILINE)


class Children:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._record = folder / "processes"
        self._started: list[subprocess.Popen[bytes]] = []

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Holds the folder for this process alone. Stops the children at the end, last first."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._record.open("a+") as record:
            try:
                fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise LocalClusterError(
                    f"Another process is already running {self._folder}."
                ) from None
            self._end_recorded()
            try:
                yield
            finally:
                self._end_recorded()
                for child in self._started:
                    child.wait()

    def start(
        self, command: Sequence[str | Path], stop_signal: int = signal.SIGTERM, **options: Any
    ) -> subprocess.Popen[bytes]:
        # In a session of its own, so that Ctrl-C reaches only us and we choose the order.
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            **{"cwd": self._folder, **options},
        )
        self._started.append(child)
        with self._record.open("a") as record:
            record.write(f"{child.pid} {psutil.Process(child.pid).create_time()} {stop_signal:d}\n")
        return child

    def _end_recorded(self) -> None:
        for pid, started, stop_signal in reversed(_ENTRY.findall(self._record.read_text())):
            with suppress(psutil.NoSuchProcess):
                leader = psutil.Process(int(pid))
                if abs(leader.create_time() - float(started)) > 2:
                    # The id has passed to a stranger.
                    continue
                stop_processes([leader], int(stop_signal))
            orphans = [p for p in psutil.process_iter() if self._is_orphan(p, int(pid))]
            stop_processes(orphans, signal.SIGTERM)
        self._record.write_text("")

    def _is_orphan(self, process: psutil.Process, session: int) -> bool:
        try:
            return os.getsid(process.pid) == session and Path(process.cwd()) == self._folder
        except (psutil.Error, OSError):
            return False


def stop_processes(processes: list[psutil.Process], stop_signal: int = signal.SIGINT) -> None:
    """Asks first, and kills what is still there after a while."""
    for number in (stop_signal, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        deadline = time.monotonic() + STOP_SECONDS
        while (processes := list(filter(is_running, processes))) and time.monotonic() < deadline:
            time.sleep(0.02)


def is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
