"""How much may wait for a node: what it can finish well within the deadline, at its recent rate.

With a longer queue, a node under overload would work only on jobs that are about to expire.
"""

import asyncio
from collections.abc import Mapping, Sized
from math import inf

from sharding.shard_map import Node, ShardMap

# The share of a job's time that it should spend in the queue. Twice that is the most.
WAIT_SHARE = 0.2
# A node that finishes no batch for this long, while jobs wait, has stalled.
STALL_SECONDS = 0.25
# One slow batch lowers the estimate by no more than this.
MEMORY = 0.75


class Admission:
    def __init__(self, job_seconds: float, batch_size: int) -> None:
        self.stalled: set[Node | None] = set()
        self._wait_seconds = job_seconds * WAIT_SHARE
        self._batch_size = batch_size
        self._answered_at: dict[Node | None, float] = {}
        # Only for a node whose last batch was full, or whose jobs are late. Any other keeps up.
        self._enough: dict[Node | None, float] = {}
        # Let in during this turn of the event loop. They join their queues only in the next.
        self._arriving = 0

    def note_batch(self, node: Node | None, size: int, started: float, ended: float) -> None:
        self._answered_at[node] = ended
        self.stalled.discard(node)
        if size < self._batch_size:
            self._enough.pop(node, None)
            return
        can_finish = size * self._wait_seconds / max(ended - started, 0.001)
        # One batch that runs and one that waits, at least, so that batches stay full.
        self._enough[node] = max(can_finish, self._enough.get(node, 0) * MEMORY, 2 * size)

    def note_wait(self, node: Node | None, since: float, now: float) -> None:
        if now - max(since, self._answered_at.get(node, 0)) > STALL_SECONDS:
            self.stalled.add(node)
        if now - since > self._wait_seconds:
            # A sudden flood can keep the process too busy to finish a first full batch.
            self._enough.setdefault(node, 2 * self._batch_size)

    def is_full(self, node: Node | None, waiting: int) -> bool:
        return node in self._enough and waiting >= 2 * self._enough[node]

    def is_overloaded(self, shard_map: ShardMap, waiting: Mapping[Node | None, Sized]) -> bool:
        """No node could take more. So one in trouble never shuts out the wallets of the others."""
        if not self._enough:
            return False
        nodes = shard_map.a_key_on_each_node
        share = self._arriving / len(nodes)
        others = [n for n in nodes if len(waiting[n]) + share < self._enough.get(n, inf)]
        if len(others) < len(nodes) and all(waiting[n] and n in self.stalled for n in others):
            return True
        if not self._arriving:
            asyncio.get_running_loop().call_soon(setattr, self, "_arriving", 0)
        self._arriving += 1
        return False
