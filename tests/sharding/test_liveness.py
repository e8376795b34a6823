import asyncio

import psycopg
import pytest

from app.platform.concurrency import for_each
from sharding.liveness import Liveness, SilentNodeError
from sharding.shard_map import Node

pytestmark = pytest.mark.anyio

NODE = Node("worker", 1)


async def test_a_node_that_finishes_other_calls_is_busy_and_not_silent():
    async def probe(node, seconds):
        liveness.note_answer(node)
        raise psycopg.OperationalError

    liveness = Liveness(probe, 2)
    assert await liveness.check(NODE)
    assert not liveness.silent


async def test_a_wait_for_a_silent_node_ends_and_the_node_is_asked_until_it_answers():
    is_back, asked = False, asyncio.Event()

    async def probe(node, seconds):
        if not is_back:
            raise psycopg.OperationalError
        asked.set()
        return True

    liveness = Liveness(probe, 0.1)
    with pytest.raises(SilentNodeError):
        async with liveness.guard([NODE]):
            await asyncio.sleep(60)
    assert liveness.silent == {NODE}
    is_back = True
    await asyncio.wait_for(asked.wait(), 60)
    assert not liveness.silent


async def test_a_task_whose_work_once_failed_is_not_cancelled_by_a_silent_node():
    async def fail(*_):
        await asyncio.sleep(0)
        raise psycopg.OperationalError

    async def job():
        with pytest.raises(psycopg.OperationalError):
            await for_each([1], fail, at_once=1)
        assert not asyncio.current_task().cancelling()
        async with Liveness(fail, 0.1).guard([NODE]):
            await asyncio.sleep(60)

    with pytest.raises(SilentNodeError):
        await asyncio.create_task(job())
