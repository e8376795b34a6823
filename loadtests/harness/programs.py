"""Runs a program, such as wrk or a `bolso` command, to its end."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from threading import Event
from typing import Any

from app.local.deployment import BOLSO
from loadtests.harness.errors import BenchmarkError


def require_program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise BenchmarkError(f"`{name}` is not on the PATH. Install it to run this benchmark.")


def run_program(
    command: Sequence[str],
    settings: Mapping[str, str] = {},
    tick: Callable[[], object] = lambda: None,
    tick_seconds: float = 0.5,
) -> subprocess.CompletedProcess[str]:
    """Calls `tick` regularly meanwhile. If that raises, the program is stopped."""
    with subprocess.Popen(
        command,
        env={**os.environ, **settings},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
    ) as process:
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    output, errors = process.communicate(timeout=tick_seconds)
                    return subprocess.CompletedProcess(command, process.returncode, output, errors)
                tick()
        except BaseException:
            process.terminate()
            process.communicate()
            raise


def run_bolso(*arguments: str, stop: Event | None = None, check: bool = True) -> dict[str, Any]:
    """Adds `--json`. Without `check`, a command that prints its result may also exit with 1."""
    name = f"`bolso {' '.join(arguments)}`"

    def heed_stop() -> None:
        if stop and stop.is_set():
            raise BenchmarkError(f"{name} was stopped before it had finished.")

    heed_stop()
    done = run_program([*BOLSO, *arguments, "--json"], tick=heed_stop)
    if done.returncode and (check or not done.stdout):
        raise BenchmarkError(f"{name} failed: {(done.stdout + done.stderr)[-2000:]}")
    return dict(json.loads(done.stdout))
