import asyncio

import pytest

from app.platform.concurrency import for_each


def test_each_item_is_done_once_and_only_so_many_at_a_time():
    busy, done, sizes = set(), [], []

    async def work(item):
        busy.add(item)
        sizes.append(len(busy))
        await asyncio.sleep(0)
        busy.remove(item)
        done.append(item)

    asyncio.run(for_each(range(20), work, at_once=3))
    assert (sorted(done), max(sizes)) == (list(range(20)), 3)


def test_a_failure_is_raised_as_itself_and_stops_the_rest():
    begun = []

    async def work(item):
        begun.append(item)
        if item == 4:
            raise KeyError(item)

    with pytest.raises(KeyError):
        asyncio.run(for_each(range(100), work, at_once=2))
    assert len(begun) < 10
