"""Opens the ledger for a command that may have to wait for it."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from app.ledger.running import run_with_services
from app.ledger.services import Services

Result = TypeVar("Result")


def with_services(work: Callable[[Services], Awaitable[Result]]) -> Result:
    return run_with_services(work, timeout_seconds=30)
