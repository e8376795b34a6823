"""Runs `bolso` in a fork of a process that has already imported it.

The imports take a second of CPU time, and the tests start hundreds of processes.
"""

import atexit
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing import connection

from app.platform.telemetry.settings import TelemetrySettings
from bolso.cli import main

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["tests.support.preload"])
# Starting a process polls the others, and two threads that poll one can lose its exit status.
_polling = threading.Lock()


def can_fork(arguments, environment):
    """Not if the process would import something else, or import it differently."""
    is_other_code = environment.get("PYTHONPATH") != os.environ.get("PYTHONPATH")
    read_on_import = {f"BOLSO_{name.upper()}" for name in TelemetrySettings.model_fields}
    # Locust patches the standard library, which must come before any other import.
    return not is_other_code and read_on_import.isdisjoint(environment) and arguments[0] != "load"


class ForkedBolso:
    """Has the methods of `subprocess.Popen` that tests use. `stdout` and `stderr` are paths."""

    def __init__(self, arguments, environment, stdout, stderr):
        self.args = ["bolso", *map(str, arguments)]
        self._process = _forks.Process(target=_run, args=[self.args, environment, stdout, stderr])
        with _polling:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _polling:
            return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        if not connection.wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(arguments, environment, stdout, stderr):
    for descriptor, path in ((1, stdout), (2, stderr)):
        with path.open("ab") as file:
            os.dup2(file.fileno(), descriptor)
    # multiprocessing has moved standard input to a descriptor that uvicorn's children don't get.
    os.dup2(sys.stdin.fileno(), 0)
    sys.stdin = os.fdopen(0)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = arguments
    try:
        main()
    finally:
        # multiprocessing skips these in a fork, and one of them writes the last log lines.
        atexit._run_exitfuncs()
