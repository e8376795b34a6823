"""Stops background tasks that talk to the database."""

import asyncio
from collections.abc import Iterable
from typing import Any

RETRY_SECONDS = 0.5


async def cancel_and_wait(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancels each task again and again, until it has ended.

    One cancellation can be lost. If a connection breaks just then, psycopg raises its own error
    instead, and a task that survives database errors would go on forever.
    """
    ended = asyncio.gather(*(tasks := list(tasks)), return_exceptions=True)
    while not ended.done():
        for task in tasks:
            task.cancel()
        await asyncio.wait([ended], timeout=RETRY_SECONDS)
