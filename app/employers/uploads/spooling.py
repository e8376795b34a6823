"""Streams a large body to a temporary file, and then waits in the queue for a slot."""

import asyncio
import errno
import fcntl
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO
from uuid import UUID

from fastapi import Request
from starlette.requests import ClientDisconnect

from app.employers.uploads.fair_queue import FairQueue, QueuedUpload
from app.platform.http.bodies import announced_size, check_size
from app.platform.problems import timed_out, unavailable

# Without this limit, a slow upload would keep its disk space for hours.
RECEIVE_SECONDS = 900
PREFIX = "bolso-upload-"

# There is one queue for the whole process, like the memory and the disk that it protects.
_queue = FairQueue()


def upload_folder() -> Path:
    try:
        return Path(tempfile.gettempdir())
    except FileNotFoundError:
        raise ValueError("Uploads need a writable folder. Mount /tmp, or set TMPDIR.") from None


def remove_abandoned_uploads() -> None:
    """Deletes the files that a killed process left behind. A file in use is locked, and stays."""
    for path in upload_folder().glob(f"{PREFIX}*"):
        with suppress(OSError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()


@asynccontextmanager
async def spooled(request: Request, employer_id: UUID, limit: int) -> AsyncIterator[Path]:
    size = announced_size(dict(request.scope["headers"])) or 0
    check_size(size, limit)
    with _queue.join(employer_id) as upload:
        _queue.reserve(upload, size)
        # From here on the queue limits this upload, so the employer's other calls need not wait for
        # it.
        if admitted := request.state.admitted:
            admitted.release()
        with tempfile.NamedTemporaryFile(prefix=PREFIX) as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            await _receive(request, file, upload, limit)
            async with _queue.slot(upload):
                if await request.is_disconnected():
                    raise ClientDisconnect
                try:
                    yield Path(file.name)
                finally:
                    if admitted:
                        _queue.cool_down(employer_id, admitted.take_cooldown_seconds())


async def _receive(request: Request, file: IO[bytes], upload: QueuedUpload, limit: int) -> None:
    size = 0
    try:
        async with asyncio.timeout(RECEIVE_SECONDS):
            async for chunk in request.stream():
                size += len(chunk)
                check_size(size, limit)
                _queue.reserve(upload, size)
                await asyncio.to_thread(file.write, chunk)
            await asyncio.to_thread(file.flush)
    except TimeoutError:
        raise timed_out(f"An upload must arrive within {RECEIVE_SECONDS} seconds.") from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise unavailable("The disk for uploads is full.") from None
