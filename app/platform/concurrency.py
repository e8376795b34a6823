"""Works through many items concurrently, with a limit on how many are in progress."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from app.platform.cpu_time import metered

Item = TypeVar("Item")


async def for_each(
    items: Iterable[Item], work: Callable[[Item], Awaitable[object]], at_once: int
) -> None:
    """The first failure cancels the other items. It is raised without an ExceptionGroup."""
    remaining = iter(items)

    async def work_through() -> None:
        for item in remaining:
            await work(item)
            # `work` may never wait, so this lets the process's other tasks run.
            await asyncio.sleep(0)

    async def work_through_metered() -> None:
        await metered(work_through())

    async def run_all() -> None:
        async with asyncio.TaskGroup() as group:
            for _ in range(at_once):
                group.create_task(work_through_metered())

    try:
        # The group needs a task of its own. Before Python 3.13, a group that fails leaves its task
        # marked as cancelled, and in 3.11.2 that task's next timeout then ends it.
        await asyncio.create_task(run_all())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
