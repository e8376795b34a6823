"""A program that clears a test run's folder once its standard input closes.

It is a process of its own so that it works after a kill too, as when xdist is interrupted.
"""

import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from sharding.local.children import stop_processes

STDOUT = 1


def logs_to(process, folder):
    with suppress(psutil.Error):
        files = process.open_files()
        return any(file.fd == STDOUT and Path(file.path).is_relative_to(folder) for file in files)


def clear(folder):
    # SIGQUIT is PostgreSQL's immediate shutdown, which still frees its shared memory.
    left = [process for process in psutil.process_iter(["name"]) if logs_to(process, folder)]
    stop_processes([p for p in left if p.info["name"] == "postgres"], signal.SIGQUIT)
    stop_processes(left, signal.SIGKILL)
    # The logs stay. The databases would make a later run slow, since pytest removes them then.
    for settings in list(folder.rglob("postgresql.conf")):
        shutil.rmtree(settings.parent, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()
    clear(Path(sys.argv[1]))
