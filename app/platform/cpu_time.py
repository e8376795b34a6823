"""Counts the CPU time of one request, in a process that serves many at once."""

import types
from collections.abc import Awaitable, Generator
from contextvars import ContextVar
from dataclasses import dataclass
from time import thread_time
from typing import Any, TypeVar

Result = TypeVar("Result")


@dataclass(slots=True)
class Meter:
    seconds: float = 0.0


# A task inherits it from the request that started the task.
current_meter = ContextVar[Meter | None]("meter", default=None)


@types.coroutine
def metered(work: Awaitable[Result]) -> Generator[Any, Any, Result]:
    """Awaits `work`, and adds the CPU time that it uses to the current meter, if there is one."""
    steps = work.__await__()
    if (meter := current_meter.get()) is None:
        return (yield from steps)
    resume: Any = steps.send
    value = None
    while True:
        began = thread_time()
        try:
            awaited = resume(value)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            meter.seconds += thread_time() - began
        try:
            resume, value = steps.send, (yield awaited)
        except BaseException as error:
            resume, value = steps.throw, error
