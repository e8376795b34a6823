"""FastAPI dependencies that give a route an employer's large request body."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from app.employers.uploads.fair_queue import MIB
from app.employers.uploads.spooling import spooled
from app.ledger.calls import AsEmployer
from app.platform.fields import EmployerId
from app.platform.http.bodies import MAX_BODY_BYTES, BodyLimit, announced_size
from app.platform.problems import cell_fault, faulty_file

MAX_FILE_BYTES, MAX_JSON_BYTES = 64 * MIB, 16 * MIB
Unread = Annotated[None, Depends(BodyLimit(None))]


async def _file(
    employer_id: EmployerId, request: Request, call: AsEmployer, _: Unread
) -> AsyncIterator[Path]:
    call.caller.must_own("employer", employer_id)
    async with spooled(request, employer_id, MAX_FILE_BYTES) as path:
        yield path


async def _json(
    employer_id: EmployerId, request: Request, call: AsEmployer, _: Unread
) -> AsyncIterator[bytes]:
    call.caller.must_own("employer", employer_id)
    size = announced_size(dict(request.scope["headers"]))
    if size is not None and size <= MAX_BODY_BYTES:
        yield await request.body()
        return
    async with spooled(request, employer_id, MAX_JSON_BYTES) as path:
        yield await asyncio.to_thread(path.read_bytes)


# With scope="function", the upload's slot is freed when the endpoint returns. It does not wait for
# the client to read the answer.
Upload = Annotated[Path, Depends(_file, scope="function")]
LargeJson = Annotated[bytes, Depends(_json, scope="function")]

FAULTY_FILE = faulty_file([cell_fault(7, "CPF", "not a valid CPF")])
