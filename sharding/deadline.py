"""Lets the jobs of one request share a deadline, so that their waits can't add up."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

deadline_start: ContextVar[float | None] = ContextVar("deadline_start", default=None)


@contextmanager
def one_deadline() -> Iterator[None]:
    """The timeout of each job that is submitted inside this block counts from now."""
    token = deadline_start.set(deadline_start.get() or asyncio.get_running_loop().time())
    try:
        yield
    finally:
        deadline_start.reset(token)
