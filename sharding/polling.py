"""Waits for a condition that nothing announces."""

import time
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


def poll(check: Callable[[], Result], seconds: float, pause_seconds: float) -> Result:
    """Calls `check` until it returns something true or time is up. Returns its last result."""
    deadline = time.monotonic() + seconds
    while not (result := check()) and time.monotonic() < deadline:
        time.sleep(pause_seconds)
    return result
