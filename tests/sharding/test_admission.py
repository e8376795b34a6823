import asyncio

import pytest

from sharding.admission import Admission
from sharding.shard_map import Node, Shard, ShardMap

ONE, OTHER = Node("one", 1), Node("other", 1)
TWO_NODES = ShardMap((-(2**31), 0), (Shard(1, ONE), Shard(2, OTHER)))


def test_a_queue_holds_what_its_node_can_finish_in_time():
    admission = Admission(job_seconds=10, batch_size=100)
    assert not admission.is_full(ONE, 10**6)
    admission.note_batch(ONE, 100, started=0, ended=0.125)
    assert [admission.is_full(ONE, waiting) for waiting in (3_199, 3_200)] == [False, True]
    admission.note_batch(ONE, 100, started=1, ended=60)
    assert not admission.is_full(ONE, 2_000)
    admission.note_batch(ONE, 99, started=60, ended=61)
    assert not admission.is_full(ONE, 10**6)


@pytest.mark.anyio
async def test_one_node_in_trouble_does_not_shut_out_the_wallets_of_the_other():
    admission, waiting = Admission(1, 100), {ONE: range(1_000), OTHER: range(0)}
    for node in waiting:
        admission.note_batch(node, 100, started=0, ended=1)
    assert not admission.is_overloaded(TWO_NODES, waiting)
    waiting[OTHER] = range(1_000)
    assert admission.is_overloaded(TWO_NODES, waiting)
    waiting[OTHER] = range(1)
    assert not admission.is_overloaded(TWO_NODES, waiting)
    admission.note_wait(OTHER, since=0, now=2)
    assert admission.is_overloaded(TWO_NODES, waiting)
    # With an empty queue a request is let in, or nothing would find out that the node is back.
    waiting[OTHER] = range(0)
    assert not admission.is_overloaded(TWO_NODES, waiting)


@pytest.mark.anyio
async def test_requests_that_arrive_together_count_before_they_are_queued():
    admission, waiting = Admission(1, 100), {ONE: range(150), OTHER: range(150)}
    for node in waiting:
        admission.note_batch(node, 100, started=0, ended=1)
    assert [admission.is_overloaded(TWO_NODES, waiting) for _ in range(1_000)].count(False) == 100
    await asyncio.sleep(0)
    assert not admission.is_overloaded(TWO_NODES, waiting)
