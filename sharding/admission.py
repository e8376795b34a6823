"""Limits a node's queue to what it can finish well within the deadline, at its recent rate.

With a longer queue, a node under overload would work only on jobs that are about to expire.
"""

import asyncio
from collections.abc import Mapping, Sized
from math import inf

from sharding.shard_map import Node, ShardMap

# A job should wait in the queue for this fraction of its time, and at most for twice that.
WAIT_FRACTION = 0.2
# A node that finishes no batch for this long, while jobs wait, has stalled.
STALL_SECONDS = 0.25
# After one slow batch, the target length is still at least this fraction of what it was.
DECAY_FLOOR = 0.75


class Admission:
    def __init__(self, job_seconds: float, batch_size: int) -> None:
        self.stalled: set[Node | None] = set()
        self._wait_seconds = job_seconds * WAIT_FRACTION
        self._batch_size = batch_size
        self._answered_at: dict[Node | None, float] = {}
        # A node has a target only if its last batch was full or its jobs are late. Others keep up.
        self._target_length: dict[Node | None, float] = {}
        # Requests admitted in this pass of the event loop. They join their queues in the next.
        self._arriving = 0

    def note_batch(self, node: Node | None, size: int, started: float, ended: float) -> None:
        self._answered_at[node] = ended
        self.stalled.discard(node)
        if size < self._batch_size:
            self._target_length.pop(node, None)
            return
        can_finish = size * self._wait_seconds / max(ended - started, 0.001)
        # Allow at least one running batch and one waiting batch, so that batches stay full.
        self._target_length[node] = max(
            can_finish, self._target_length.get(node, 0) * DECAY_FLOOR, 2 * size
        )

    def note_wait(self, node: Node | None, since: float, now: float) -> None:
        if now - max(since, self._answered_at.get(node, 0)) > STALL_SECONDS:
            self.stalled.add(node)
        if now - since > self._wait_seconds:
            # A sudden flood can keep the process too busy to finish a first full batch.
            self._target_length.setdefault(node, 2 * self._batch_size)

    def is_full(self, node: Node | None, waiting: int) -> bool:
        return node in self._target_length and waiting >= 2 * self._target_length[node]

    def is_overloaded(self, shard_map: ShardMap, waiting: Mapping[Node | None, Sized]) -> bool:
        """Whether no node can take more. One node in trouble must not block the others' keys."""
        if not self._target_length:
            return False
        nodes = shard_map.a_key_on_each_node
        arriving_each = self._arriving / len(nodes)
        with_room = [
            n for n in nodes if len(waiting[n]) + arriving_each < self._target_length.get(n, inf)
        ]
        if len(with_room) < len(nodes) and all(waiting[n] and n in self.stalled for n in with_room):
            return True
        if not self._arriving:
            asyncio.get_running_loop().call_soon(setattr, self, "_arriving", 0)
        self._arriving += 1
        return False
