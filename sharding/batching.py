"""Gathers jobs into batches, one queue for each node, and keeps a failure from spreading.

A batch is whatever queued while the last one ran, so an idle system never waits on a timer.
Each queue has a task that empties it. When a batch fails, its jobs move to side queues of a
narrower grouping, which have their own connections:

    node queue --fails--> shard queues --fails--> key queues --fails--> retry, or one job at a time

If the failure names the key that was locked, only that key's shard moves to a side queue, and then
only the key. A shard or key that failed is quarantined for a second: its new jobs go straight to
its side queue, so that they do not hold up the others.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from enum import IntEnum
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID

import psycopg
import structlog
from psycopg import AsyncConnection

from sharding.admission import Admission
from sharding.deadline import deadline_start
from sharding.liveness import SilentNodeError
from sharding.pools import Lane
from sharding.router import Router, means_node_is_down
from sharding.shard_map import Node, name_of

Item = TypeVar("Item")
Result = TypeVar("Result")

BATCH_SIZE = 200
SIDE_CONNECTIONS = 3
QUARANTINE_SECONDS = 1.0
RETRY_SECONDS = 0.05
# A job gets this fraction of the timeout. The rest is for reading the request and answering it.
DEADLINE_SHARE = 0.8
TICK_SECONDS = 0.05
# A batch may run this long even after its jobs have expired. Cutting it off would force a new
# login, which makes a slow node slower.
MIN_BATCH_SECONDS = 5.0
RACES_BEFORE_QUARANTINE = 2
# Citus reports this as an internal error, when a write loses its connection to another node.
LOST_NODE = "failure on connection marked as essential"

log = structlog.get_logger()


class UnavailableError(Exception):
    """The job was refused, timed out or has an unknown outcome. It may be submitted again."""


class StalledError(UnavailableError):
    """A fail-fast job's node has stopped finishing batches."""


class BlockedError(Exception):
    """The batch met a lock and changed nothing. With no key, the lock is on its queue's shard."""

    def __init__(self, key: UUID | None) -> None:
        self.key = key


class QueueLimits(NamedTuple):
    # Jobs that may wait for one node.
    queue_size: int
    timeout_seconds: float


class Grouping(IntEnum):
    """What the jobs of a queue have in common, from the widest group to the narrowest."""

    NODE = 0
    SHARD = 1
    KEY = 2


class QueueId(NamedTuple):
    grouping: Grouping
    node: Node | None
    # The shard's id or the key. For a node's queue it is None, or 1 for the second half of a
    # long queue on plain PostgreSQL.
    subject: int | UUID | None


@dataclass(slots=True, eq=False)
class Job(Generic[Item, Result]):
    key: UUID
    item: Item
    deadline: float
    future: asyncio.Future[Result]
    submitted_at: float = 0
    fail_fast: bool = False
    races_lost: int = 0
    shard_id: int = 0
    # This uses `time.perf_counter`, since the loop's clock counts whole milliseconds.
    queued_at: float = 0

    def finish(self, outcome: Result | Exception) -> None:
        if self.future.done():
            return
        if isinstance(outcome, Exception):
            self.future.set_exception(outcome)
        else:
            self.future.set_result(outcome)


# Finishes the jobs of a batch, except those that lost a race and should run again. A grouping
# narrower than NODE means that the jobs are slow, or have failed or lost races before.
Runner = Callable[[AsyncConnection, list[Job[Item, Result]], Grouping], Awaitable[None]]


class Batcher(Generic[Item, Result]):
    def __init__(
        self,
        router: Router,
        run: Runner[Item, Result],
        limits: QueueLimits,
        lane: Lane = Lane.SHARED,
    ) -> None:
        """The `lane` is that of the node queues. Side queues use the shared one."""
        self._router = router
        self._lane = lane
        self._run = run
        self._seconds = limits.timeout_seconds * DEADLINE_SHARE
        self._queue_size = limits.queue_size
        self._admission = Admission(self._seconds, BATCH_SIZE)
        self._loop = asyncio.get_running_loop()
        self._queues: dict[QueueId, deque[Job[Item, Result]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._waiting: defaultdict[Node | None, set[Job[Item, Result]]] = defaultdict(set)
        self._is_ticking = False
        self._quarantined: dict[int | UUID | None, asyncio.TimerHandle] = {}
        self._side_connections: defaultdict[Any, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(SIDE_CONNECTIONS)
        )

    async def submit(
        self,
        key: UUID,
        item: Item,
        extra_seconds: float = 0,
        slow: bool = False,
        fail_fast: bool = False,
    ) -> Result:
        """A `slow` job goes to a side queue, so that the node's other jobs don't wait behind it.

        A `fail_fast` job does not wait for a stalled node, since its caller can try another.
        """
        now = self._loop.time()
        deadline = (deadline_start.get() or now) + self._seconds + extra_seconds
        job: Job[Item, Result] = Job(
            key, item, deadline, self._loop.create_future(), now, fail_fast
        )
        queue_id = self._queue_for(job, Grouping.SHARD if slow else Grouping.NODE)
        if fail_fast and queue_id.node in self._admission.stalled:
            raise StalledError
        # Each node has its own bound, so that a dead one can't crowd out the others.
        waiting = self._waiting[queue_id.node]
        if len(waiting) >= self._queue_size or self._admission.is_full(queue_id.node, len(waiting)):
            raise UnavailableError("The queue is full.")
        waiting.add(job)
        if not self._is_ticking:
            self._is_ticking = True
            self._loop.call_later(TICK_SECONDS, self._tick)
        try:
            self._enqueue(queue_id, job)
            return await job.future
        finally:
            waiting.remove(job)
            # A failed job would form a cycle with its traceback. In an outage thousands would
            # pile up, and collecting them would stop the process.
            del job

    def is_overloaded(self) -> bool:
        """Every node has enough work, so a request can be refused before it is even read."""
        return self._admission.is_overloaded(self._router.shard_map, self._waiting)

    def _tick(self) -> None:
        """Fails the jobs whose deadline has passed. One timer is cheaper than one for each job."""
        now = self._loop.time()
        for node, jobs in self._waiting.items():
            if not jobs:
                continue
            self._admission.note_wait(node, min(job.submitted_at for job in jobs), now)
            is_stalled = node in self._admission.stalled
            for job in self._drop_expired(jobs):
                if job.fail_fast and is_stalled:
                    job.finish(StalledError())
        self._is_ticking = any(self._waiting.values())
        if self._is_ticking:
            self._loop.call_later(TICK_SECONDS, self._tick)

    def _queue_for(self, job: Job[Item, Result], at_least: Grouping = Grouping.NODE) -> QueueId:
        shard_map = self._router.shard_map
        job.shard_id, node = shard_map.locate(job.key)
        if at_least or self._quarantined:
            if at_least == Grouping.KEY or job.key in self._quarantined:
                return QueueId(Grouping.KEY, node, job.key)
            if at_least == Grouping.SHARD or job.shard_id in self._quarantined:
                return QueueId(Grouping.SHARD, node, job.shard_id)
        # A single server would idle while its batch is decided, so a long queue runs as two halves.
        is_long = len(self._waiting[node]) > BATCH_SIZE // 2 and len(shard_map.shards) == 1
        return QueueId(Grouping.NODE, node, 1 if is_long and job.key.int & 1 else None)

    def _enqueue(self, queue_id: QueueId, job: Job[Item, Result]) -> None:
        if queue_id not in self._queues:
            self._queues[queue_id] = deque()
            task = self._loop.create_task(self._drain(queue_id))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        job.queued_at = time.perf_counter()
        self._queues[queue_id].append(job)

    def _quarantine(self, subject: int | UUID | None) -> None:
        if subject in self._quarantined:
            self._quarantined[subject].cancel()
        self._quarantined[subject] = self._loop.call_later(
            QUARANTINE_SECONDS, self._quarantined.pop, subject
        )

    async def _drain(self, queue_id: QueueId) -> None:
        queue = self._queues[queue_id]
        slot: AbstractAsyncContextManager[Any] = (
            self._side_connections[queue_id.grouping, queue_id.node]
            if queue_id.grouping
            else nullcontext()
        )
        try:
            while queue:
                async with slot:
                    pause = await self._run_batch(queue_id, queue)
                if pause:
                    await asyncio.sleep(RETRY_SECONDS)
        finally:
            del self._queues[queue_id]

    def _drop_expired(self, jobs: Collection[Job[Item, Result]]) -> list[Job[Item, Result]]:
        now = self._loop.time()
        for job in jobs:
            if job.deadline <= now:
                job.finish(UnavailableError("The shard did not answer in time."))
        return [job for job in jobs if not job.future.done()]

    async def _run_batch(self, queue_id: QueueId, queue: deque[Job[Item, Result]]) -> bool:
        """Runs one batch. Returns whether the queue should pause before its next batch."""
        jobs = self._drop_expired([queue.popleft() for _ in range(min(len(queue), BATCH_SIZE))])
        if not jobs:
            return False
        # A node is quicker in shard order. The sort is stable, so a key's jobs keep their order.
        jobs.sort(key=attrgetter("shard_id"))
        seconds = max(max(job.deadline for job in jobs) - self._loop.time(), MIN_BATCH_SECONDS)
        keys = [job.key for job in jobs]
        lane = Lane.SHARED if queue_id.grouping else self._lane
        try:
            async with self._router.connection(
                queue_id.node, seconds, keys=keys, lane=lane
            ) as connection:
                if jobs := self._drop_expired(jobs):
                    self._router.note_batch(queue_id.node, keys)
                    started = self._loop.time()
                    await self._run(connection, jobs, queue_id.grouping)
                    self._admission.note_batch(queue_id.node, len(jobs), started, self._loop.time())
        except BlockedError as blocked:
            self._move_to_side_queues(queue_id, jobs, blocked.key)
            return blocked.key is None
        except Exception as error:
            return await self._recover(queue_id, jobs, error)
        for job in jobs:
            if not job.future.done():
                job.races_lost += 1
                if job.races_lost >= RACES_BEFORE_QUARANTINE:
                    self._quarantine(job.key)
                self._enqueue(self._queue_for(job), job)
        return False

    def _move_to_side_queues(
        self, queue_id: QueueId, jobs: list[Job[Item, Result]], key: UUID | None
    ) -> None:
        if key and queue_id.grouping == Grouping.NODE:
            self._quarantine(self._router.shard_map.locate(key).shard_id)
        else:
            self._quarantine(key or queue_id.subject)
        self._requeue_with_the_rest(queue_id, jobs)

    def _requeue_with_the_rest(self, queue_id: QueueId, jobs: list[Job[Item, Result]]) -> None:
        """Jobs that queued meanwhile move too, or the next batch would meet the same obstacle."""
        queue = self._queues[queue_id]
        jobs = [*jobs, *queue]
        queue.clear()
        self._requeue(jobs, queue_id.grouping)

    def _requeue(self, jobs: list[Job[Item, Result]], grouping: Grouping) -> None:
        for job in jobs:
            self._enqueue(self._queue_for(job, grouping), job)

    async def _recover(
        self, queue_id: QueueId, jobs: list[Job[Item, Result]], error: Exception
    ) -> bool:
        is_a_race = isinstance(error, psycopg.errors.SerializationFailure)
        if is_a_race and not any(job.races_lost for job in jobs):
            # Each move fails a batch on every node. Splitting those would slow down all shards.
            for job in jobs:
                job.races_lost += 1
            self._requeue(jobs, queue_id.grouping)
            return False

        node_is_down = means_node_is_down(error)
        is_already_logged = isinstance(error, SilentNodeError)
        if (queue_id.grouping == Grouping.NODE or node_is_down) and not is_already_logged:
            log.warning("batch_failed", node=name_of(queue_id.node), error=first_line(error))
        if node_is_down:
            # Splitting the batch would not help.
            if self._router.has_moved(queue_id.node, [job.key for job in jobs]):
                self._requeue_with_the_rest(queue_id, jobs)
            else:
                self._requeue(jobs, queue_id.grouping)
            return True

        if queue_id.grouping:
            self._quarantine(queue_id.subject)
        if queue_id.grouping < Grouping.KEY or is_transient(error):
            self._requeue(jobs, Grouping(min(queue_id.grouping + 1, Grouping.KEY)))
            return queue_id.grouping == Grouping.KEY
        if len(jobs) == 1:
            jobs[0].finish(error)
        else:
            for job in jobs:
                await self._run_batch(queue_id, deque([job]))
        return False


def spans_shards(jobs: list[Job[Item, Result]]) -> bool:
    """For a batch as its runner gets it, which is in the order of the shards."""
    return jobs[0].shard_id != jobs[-1].shard_id


def is_transient(error: Exception) -> bool:
    """A lock wait, a deadlock, a lack of resources or a shard's move. A retry may succeed."""
    if (getattr(error, "sqlstate", None) or "").startswith("54"):
        # A fixed limit of PostgreSQL was exceeded. psycopg counts that as an operational error.
        return False
    return isinstance(
        error,
        psycopg.OperationalError
        | psycopg.errors.UndefinedTable
        | psycopg.errors.IdleInTransactionSessionTimeout
        | psycopg.errors.ReadOnlySqlTransaction,
    ) or any(words in str(error) for words in ("could not find valid entry for shard", LOST_NODE))


def first_line(error: Exception) -> str:
    """The lines after the first can quote a row, and with it personal data."""
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
