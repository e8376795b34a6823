"""Child processes that are written down, so that the next run can end what a `kill -9` left."""

import fcntl
import os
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


class Children:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._record = folder / "processes"
        self._started: list[subprocess.Popen[bytes]] = []

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Holds the folder for this process alone. Stops the children at the end, last first."""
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

    def start(self, command: Sequence[str | Path], **options: Any) -> subprocess.Popen[bytes]:
        # In a session of its own, so that Ctrl-C reaches only us and we choose the order.
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            **{"cwd": self._folder, **options},
        )
        self._started.append(child)
        with self._record.open("a") as record:
            print(child.pid, psutil.Process(child.pid).create_time(), file=record)
        return child

    def _end_recorded(self) -> None:
        for line in reversed(self._record.read_text().splitlines()):
            pid, started = line.split()
            with suppress(psutil.NoSuchProcess):
                leader = psutil.Process(int(pid))
                # Otherwise the id has passed to a stranger.
                if abs(leader.create_time() - float(started)) < 2:
                    end([leader])
            end(
                [process for process in psutil.process_iter() if self._is_orphan(process, int(pid))]
            )
        self._record.write_text("")

    def _is_orphan(self, process: psutil.Process, session: int) -> bool:
        try:
            return os.getsid(process.pid) == session and Path(process.cwd()) == self._folder
        except (psutil.Error, OSError):
            return False


def end(processes: list[psutil.Process]) -> None:
    """SIGINT is PostgreSQL's fast shutdown, and Bolso's graceful one."""
    for number in (signal.SIGINT, signal.SIGKILL):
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
