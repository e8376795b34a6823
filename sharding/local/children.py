"""Records child processes in a file, so that the next run can stop those that a `kill -9` left."""

import fcntl
import os
import re
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from sharding.local.installation import LocalClusterError
from sharding.polling import poll

STOP_SECONDS = 30
# Each line has a child's id, its start time, and the signal that stops it.
_RECORD_LINE = re.compile(r"^(\d+) ([\d.]+) (\d+)\n", re.MULTILINE)


class Children:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._record = folder / "processes"
        self._started: list[subprocess.Popen[bytes]] = []

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Locks the folder for this process. At the end, stops the children, newest first."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._record.open("a+") as record:
            try:
                fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise LocalClusterError(
                    f"Another process is already running {self._folder}."
                ) from None
            self._stop_recorded()
            try:
                yield
            finally:
                self._stop_recorded()
                for child in self._started:
                    child.wait()

    def start(
        self, command: Sequence[str | Path], stop_signal: int = signal.SIGTERM, **options: Any
    ) -> subprocess.Popen[bytes]:
        # The child gets its own session, so that Ctrl-C reaches only us and we choose the order.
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

    def _stop_recorded(self) -> None:
        for pid, started, stop_signal in reversed(_RECORD_LINE.findall(self._record.read_text())):
            with suppress(psutil.NoSuchProcess):
                leader = psutil.Process(int(pid))
                if abs(leader.create_time() - float(started)) > 2:
                    # An unrelated process now has this id.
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
    """Sends `stop_signal`, and kills the processes that still run after a while."""
    for number in (stop_signal, signal.SIGKILL):
        send_signal(processes, number)
        # psutil.wait_procs would wait for zombies, and would take a Popen's exit status.
        if poll(lambda: not any(map(is_running, processes)), STOP_SECONDS, 0.02):
            return


def send_signal(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
