"""Gathers jobs into batches, one queue for each node, and keeps a failure from spreading.

A batch is whatever queued while the last one ran, so an idle system never waits on a timer.
A lane is a queue with a task that empties it. When a batch fails, its jobs move aside to
narrower lanes, which have connections of their own:

    node lane --fails--> shard lanes --fails--> key lanes --fails--> retried, or one job at a time

If the failure names the key that was locked, only that key's shard moves aside, and then only the
key. A shard or key that failed keeps its lane for a second, so that new jobs stay out of the way.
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
from sharding.deadline import began
from sharding.liveness import SilentNodeError
from sharding.router import Router, means_node_is_down
from sharding.shard_map import Node, name_of

Item = TypeVar("Item")
Result = TypeVar("Result")

BATCH_SIZE = 200
SIDE_CONNECTIONS = 3
SIDELINE_SECONDS = 1.0
RETRY_SECONDS = 0.05
# A job gets this share of the timeout. The rest is for its request's way in and out.
DEADLINE_SHARE = 0.8
TICK_SECONDS = 0.05
# A batch may outlast its jobs on a node that is only slow. Logging in again would slow it more.
MIN_BATCH_SECONDS = 5.0
RACES_BEFORE_SIDELINE = 2

log = structlog.get_logger()


class UnavailableError(Exception):
    """The job was refused, timed out or has an unknown outcome. It may be submitted again."""


class StalledError(UnavailableError):
    """A fail-fast job's node has stopped finishing batches."""


class BlockedError(Exception):
    """The batch met a lock and changed nothing. With no key, the lock is on its lane's shard."""

    def __init__(self, key: UUID | None) -> None:
        self.key = key


class QueueLimits(NamedTuple):
    # Jobs that may wait for one node.
    queue_size: int
    timeout_seconds: float


class Scope(IntEnum):
    NODE = 0
    SHARD = 1
    KEY = 2


class Lane(NamedTuple):
    scope: Scope
    node: Node | None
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
    # By `time.perf_counter`, since the loop's clock counts whole milliseconds.
    queued_at: float = 0

    def finish(self, outcome: Result | Exception) -> None:
        if self.future.done():
            return
        if isinstance(outcome, Exception):
            self.future.set_exception(outcome)
        else:
            self.future.set_result(outcome)


# Finishes the jobs of a batch, except those that lost a race and should run again. A batch
# narrower than its node has had trouble.
Runner = Callable[[AsyncConnection, list[Job[Item, Result]], Scope], Awaitable[None]]


class Batcher(Generic[Item, Result]):
    def __init__(self, router: Router, run: Runner[Item, Result], limits: QueueLimits) -> None:
        self._router = router
        self._run = run
        self._seconds = limits.timeout_seconds * DEADLINE_SHARE
        self._queue_size = limits.queue_size
        self._admission = Admission(self._seconds, BATCH_SIZE)
        self._loop = asyncio.get_running_loop()
        self._queues: dict[Lane, deque[Job[Item, Result]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._waiting: defaultdict[Node | None, set[Job[Item, Result]]] = defaultdict(set)
        self._is_ticking = False
        self._sidelined: dict[int | UUID | None, asyncio.TimerHandle] = {}
        self._side_connections: defaultdict[Any, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(SIDE_CONNECTIONS)
        )

    async def submit(
        self,
        key: UUID,
        item: Item,
        extra_seconds: float = 0,
        apart: bool = False,
        fail_fast: bool = False,
    ) -> Result:
        """A job that takes long goes `apart`, so that its node's others don't wait behind it.

        A `fail_fast` one has somewhere else to go, so it does not wait for a node that has stalled.
        """
        now = self._loop.time()
        deadline = (began.get() or now) + self._seconds + extra_seconds
        job: Job[Item, Result] = Job(
            key, item, deadline, self._loop.create_future(), now, fail_fast
        )
        lane = self._lane_of(job, Scope.SHARD if apart else Scope.NODE)
        if fail_fast and lane.node in self._admission.stalled:
            raise StalledError
        # Each node has its own bound, so that a dead one can't crowd out the others.
        waiting = self._waiting[lane.node]
        if len(waiting) >= self._queue_size or self._admission.is_full(lane.node, len(waiting)):
            raise UnavailableError("The queue is full.")
        waiting.add(job)
        if not self._is_ticking:
            self._is_ticking = True
            self._loop.call_later(TICK_SECONDS, self._tick)
        try:
            self._enqueue(lane, job)
            return await job.future
        finally:
            waiting.remove(job)

    def is_overloaded(self) -> bool:
        """Every node has work enough, so a request can be refused before it is even read."""
        return self._admission.is_overloaded(self._router.shard_map, self._waiting)

    def _tick(self) -> None:
        """Answers each job by its deadline, wherever it is. One timer is cheaper than one each."""
        now = self._loop.time()
        for node, jobs in self._waiting.items():
            if not jobs:
                continue
            self._admission.note_wait(node, min(job.submitted_at for job in jobs), now)
            is_stalled = node in self._admission.stalled
            for job in self._still_wanted(jobs):
                if job.fail_fast and is_stalled:
                    job.finish(StalledError())
        self._is_ticking = any(self._waiting.values())
        if self._is_ticking:
            self._loop.call_later(TICK_SECONDS, self._tick)

    def _lane_of(self, job: Job[Item, Result], at_least: Scope = Scope.NODE) -> Lane:
        shard_map = self._router.shard_map
        job.shard_id, node = shard_map.locate(job.key)
        if at_least or self._sidelined:
            if at_least == Scope.KEY or job.key in self._sidelined:
                return Lane(Scope.KEY, node, job.key)
            if at_least == Scope.SHARD or job.shard_id in self._sidelined:
                return Lane(Scope.SHARD, node, job.shard_id)
        # A lone node would idle while its batch is decided, so half of a long queue runs beside it.
        is_long = len(self._waiting[node]) > BATCH_SIZE // 2 and len(shard_map.shards) == 1
        return Lane(Scope.NODE, node, 1 if is_long and job.key.int & 1 else None)

    def _enqueue(self, lane: Lane, job: Job[Item, Result]) -> None:
        if lane not in self._queues:
            self._queues[lane] = deque()
            task = self._loop.create_task(self._empty(lane))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        job.queued_at = time.perf_counter()
        self._queues[lane].append(job)

    def _sideline(self, subject: int | UUID | None) -> None:
        if subject in self._sidelined:
            self._sidelined[subject].cancel()
        self._sidelined[subject] = self._loop.call_later(
            SIDELINE_SECONDS, self._sidelined.pop, subject
        )

    async def _empty(self, lane: Lane) -> None:
        queue = self._queues[lane]
        turn: AbstractAsyncContextManager[Any] = (
            self._side_connections[lane.scope, lane.node] if lane.scope else nullcontext()
        )
        try:
            while queue:
                async with turn:
                    pause = await self._attempt(lane, queue)
                if pause:
                    await asyncio.sleep(RETRY_SECONDS)
        finally:
            del self._queues[lane]

    def _still_wanted(self, jobs: Collection[Job[Item, Result]]) -> list[Job[Item, Result]]:
        now = self._loop.time()
        for job in jobs:
            if job.deadline <= now:
                job.finish(UnavailableError("The shard did not answer in time."))
        return [job for job in jobs if not job.future.done()]

    async def _attempt(self, lane: Lane, queue: deque[Job[Item, Result]]) -> bool:
        """Runs one batch. Returns whether the lane should pause before its next."""
        jobs = self._still_wanted([queue.popleft() for _ in range(min(len(queue), BATCH_SIZE))])
        if not jobs:
            return False
        # A node is quicker shard by shard. The sort is stable, so a key's jobs keep their order.
        jobs.sort(key=attrgetter("shard_id"))
        seconds = max(max(job.deadline for job in jobs) - self._loop.time(), MIN_BATCH_SECONDS)
        try:
            async with self._router.connection(lane.node, seconds) as connection:
                if jobs := self._still_wanted(jobs):
                    self._router.note_batch(lane.node, [job.key for job in jobs])
                    started = self._loop.time()
                    await self._run(connection, jobs, lane.scope)
                    self._admission.note_batch(lane.node, len(jobs), started, self._loop.time())
        except BlockedError as blocked:
            self._step_aside(lane, jobs, blocked.key)
            return blocked.key is None
        except Exception as error:
            return await self._recover(lane, jobs, error)
        for job in jobs:
            if not job.future.done():
                job.races_lost += 1
                if job.races_lost >= RACES_BEFORE_SIDELINE:
                    self._sideline(job.key)
                self._enqueue(self._lane_of(job), job)
        return False

    def _step_aside(self, lane: Lane, jobs: list[Job[Item, Result]], key: UUID | None) -> None:
        if key and lane.scope == Scope.NODE:
            self._sideline(self._router.shard_map.locate(key).shard_id)
        else:
            self._sideline(key or lane.subject)
        # Those that queued meanwhile too, or the next batch would meet the same lock.
        queue = self._queues[lane]
        jobs = [*jobs, *queue]
        queue.clear()
        for job in jobs:
            self._enqueue(self._lane_of(job, lane.scope), job)

    async def _recover(self, lane: Lane, jobs: list[Job[Item, Result]], error: Exception) -> bool:
        node_is_down = means_node_is_down(error)
        if (lane.scope == Scope.NODE or node_is_down) and not isinstance(error, SilentNodeError):
            log.warning("batch_failed", node=name_of(lane.node), error=_headline(error))
        if node_is_down:
            # No split would help. The new lane may differ, since the map may have changed.
            for job in jobs:
                self._enqueue(self._lane_of(job, lane.scope), job)
            return True

        if lane.scope:
            self._sideline(lane.subject)
        if lane.scope < Scope.KEY or is_transient(error):
            for job in jobs:
                self._enqueue(self._lane_of(job, Scope(min(lane.scope + 1, Scope.KEY))), job)
            return lane.scope == Scope.KEY
        if len(jobs) == 1:
            jobs[0].finish(error)
        else:
            for job in jobs:
                await self._attempt(lane, deque([job]))
        return False


def is_transient(error: Exception) -> bool:
    """Lock waits, deadlocks, a lack of resources, and what a shard's move causes."""
    if (getattr(error, "sqlstate", None) or "").startswith("54"):
        # Past a fixed limit of PostgreSQL, which psycopg counts as operational.
        return False
    return isinstance(
        error,
        psycopg.OperationalError
        | psycopg.errors.UndefinedTable
        | psycopg.errors.IdleInTransactionSessionTimeout
        | psycopg.errors.ReadOnlySqlTransaction,
    ) or "could not find valid entry for shard" in str(error)


def _headline(error: Exception) -> str:
    """The lines after the first can quote a row, and with it personal data."""
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
