"""Reads an upload in a subprocess, where it can't delay purchases or exhaust our memory.

Each file gets a new process. So each has the full CPU and memory limits, and the memory is free
again before the caller works on the result.
"""

import os
import pickle
import resource
import signal
import sys
import traceback
from collections.abc import Callable
from tempfile import TemporaryFile
from typing import Any, TypeVar

import anyio

from app.platform.problems import cell_fault, faulty_file, unavailable
from app.platform.sheets.reading import FileFaultsError

# A few kilobytes of XLSX can describe billions of cells.
MAX_MEMORY_BYTES = 210 * 1024**2
MAX_CPU_SECONDS = 180
# This wall-time limit is reached only if the machine is too busy to give the reader its CPU time.
MAX_SECONDS = 600

_TOO_LARGE = "The file takes too much memory to read. Split it, or save it as CSV."
_TOO_SLOW = "The file takes too long to read. Split it, or save it as CSV."
# Python reports a lack of memory with an exception. Native libraries abort, or the kernel kills.
_NO_MEMORY = 12
_FAULTS_BY_EXIT_STATUS = {
    _NO_MEMORY: _TOO_LARGE,
    -signal.SIGABRT: _TOO_LARGE,
    -signal.SIGKILL: _TOO_LARGE,
    -signal.SIGXCPU: _TOO_SLOW,
}

Result = TypeVar("Result")


async def read_in_subprocess(read: Callable[..., Result], *arguments: Any) -> Result:
    with TemporaryFile() as output:
        with anyio.move_on_after(MAX_SECONDS) as wait:
            reader = await anyio.run_process(
                [sys.executable, "-P", "-m", __name__, str(MAX_MEMORY_BYTES), str(MAX_CPU_SECONDS)],
                input=pickle.dumps((read, arguments)),
                stdout=output,
                check=False,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
        if wait.cancelled_caught:
            raise unavailable("The server was too busy to read the file.")
        if fault := _FAULTS_BY_EXIT_STATUS.get(reader.returncode):
            raise faulty_file([cell_fault(None, None, fault)])
        if reader.returncode:
            raise RuntimeError(f"The reader ended with {reader.returncode}: {reader.stderr!r}")
        output.seek(0)
        outcome: Result | FileFaultsError = pickle.load(output)
    if isinstance(outcome, FileFaultsError):
        raise faulty_file(outcome.faults)
    return outcome


def _lower_limit(kind: int, wanted: int) -> None:
    soft, hard = resource.getrlimit(kind)
    if soft == resource.RLIM_INFINITY or soft > wanted:
        resource.setrlimit(kind, (wanted, hard))


def _main(memory_bytes: int, cpu_seconds: int) -> None:
    _lower_limit(resource.RLIMIT_DATA, memory_bytes)
    _lower_limit(resource.RLIMIT_CPU, cpu_seconds)
    # A core dump would leave the file's names and CPFs on the disk.
    _lower_limit(resource.RLIMIT_CORE, 0)
    # Purchases come first when CPU time is short.
    os.nice(5)
    # What a library prints must not mix with the result.
    output, sys.stdout = sys.stdout.buffer, sys.stderr
    try:
        read, arguments = pickle.load(sys.stdin.buffer)
        try:
            outcome = read(*arguments)
        except FileFaultsError as error:
            outcome = error
        pickle.dump(outcome, output)
        output.flush()
    except MemoryError:
        os._exit(_NO_MEMORY)
    except Exception as error:
        # This goes to the log, so it leaves out the error's message, which could quote a cell.
        traceback.print_tb(error.__traceback__)
        sys.exit(type(error).__name__)


if __name__ == "__main__":
    _main(*map(int, sys.argv[1:]))
