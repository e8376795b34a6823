"""Reads an upload in another process, where it can't hold up purchases or exhaust our memory."""

import resource
from collections.abc import Callable
from typing import Any, TypeVar

import anyio
import anyio.to_process

from app.problems import faulty_file
from app.sheets.reading import FileFaultsError, unreadable

MAX_SECONDS = 120
# A few kilobytes of XLSX can describe billions of cells.
MAX_MEMORY_BYTES = 3 * 1024**3

Result = TypeVar("Result")


async def read_apart(read: Callable[..., Result], *arguments: Any) -> Result:
    try:
        try:
            with anyio.fail_after(MAX_SECONDS):
                return await anyio.to_process.run_sync(_bounded, read, arguments, cancellable=True)
        except (anyio.BrokenWorkerProcess, MemoryError, TimeoutError):
            raise unreadable("The file is too large to read. Remove what is not needed.") from None
    except FileFaultsError as error:
        raise faulty_file(error.faults) from None


def _bounded(read: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
    _, most = resource.getrlimit(resource.RLIMIT_DATA)
    if most == resource.RLIM_INFINITY or most > MAX_MEMORY_BYTES:
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    return read(*arguments)
