"""Tells a dead node from a slow query, by sending the node a trivial query: a probe.

A node is probed only after a call has waited for it, so a healthy cluster pays nothing. A node
that answers neither the probe nor any other call is "silent".
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import psycopg
import structlog
from psycopg import AsyncConnection

from sharding.cancelling import cancel_and_wait
from sharding.shard_map import Node, name_of
from sharding.watchdog import cut

# These are fractions of the caller's timeout.
PROBE_AFTER_FRACTION = 0.2
PROBE_TIMEOUT_FRACTION = 0.55
RECHECK_SECONDS = 0.2
CANCEL_SECONDS = 1.0

# Returns whether the node takes writes, or raises if it gives no answer within the seconds.
Probe = Callable[[Node | None, float], Awaitable[bool]]
# Returns once there is a reason to end a call that waits.
Trouble = Callable[[], Coroutine[None, None, None]]

log = structlog.get_logger()


class SilentNodeError(psycopg.OperationalError):
    def __init__(self) -> None:
        super().__init__("a node does not answer")


@dataclass(slots=True)
class Guard:
    # While this is None, the guarded call is still waiting for a connection.
    connection: AsyncConnection | None = None
    # The worker that the connection leads straight to, if any.
    direct_to: Node | None = None
    was_cut: bool = False


class Liveness:
    def __init__(self, probe: Probe, timeout_seconds: float) -> None:
        # A silent node is probed again and again, until it answers.
        self.silent: set[Node | None] = set()
        self.writable: dict[Node | None, bool] = {}
        self._probe = probe
        self._probe_after_seconds = timeout_seconds * PROBE_AFTER_FRACTION
        self._probe_seconds = timeout_seconds * PROBE_TIMEOUT_FRACTION
        self._checks: dict[Node | None, asyncio.Task[bool]] = {}
        self._rechecks: dict[Node | None, asyncio.TimerHandle] = {}
        self._answered: set[Node | None] = set()

    def note_answer(self, node: Node | None) -> None:
        self._answered.add(node)

    def check(self, node: Node | None) -> asyncio.Task[bool]:
        """Probes whether the node takes writes. Callers share the task, so none may cancel it."""
        if node not in self._checks:
            self._checks[node] = asyncio.create_task(self._check(node))
        return self._checks[node]

    async def stop(self) -> None:
        # A check that is ending may set a timer, and a timer starts another check.
        while self._checks or self._rechecks:
            while self._rechecks:
                self._rechecks.popitem()[1].cancel()
            await cancel_and_wait(self._checks.values())
            self._checks = {node: task for node, task in self._checks.items() if not task.done()}

    @asynccontextmanager
    async def guard(
        self, nodes: Collection[Node | None], *troubles: Trouble
    ) -> AsyncIterator[Guard]:
        """Ends a waiting call with an OperationalError if one of the nodes turns out silent, or
        if one of the `troubles` comes.
        """
        guard, watchers = Guard(), []
        loop, waiting = asyncio.get_running_loop(), asyncio.timeout(None)
        timer = loop.call_later(
            self._probe_after_seconds,
            lambda: watchers.append(loop.create_task(self._watch(nodes, troubles, guard, waiting))),
        )
        try:
            async with waiting:
                yield guard
        except TimeoutError:
            if waiting.expired():
                raise SilentNodeError from None
            raise
        except Exception as error:
            if guard.was_cut and (silent := sorted(map(name_of, self.silent.intersection(nodes)))):
                # The error itself says that the server closed the connection.
                error.add_note(f"A node stopped answering: {' and '.join(silent)}.")
            raise
        finally:
            timer.cancel()
            if watchers and not guard.was_cut:
                watchers[0].cancel()

    async def _until_silent(self, nodes: Collection[Node | None]) -> None:
        while True:
            checks = [self.check(node) for node in nodes]
            await asyncio.gather(asyncio.wait(checks), asyncio.sleep(self._probe_seconds))
            if not self.silent.isdisjoint(nodes):
                return

    async def _watch(
        self,
        nodes: Collection[Node | None],
        troubles: Collection[Trouble],
        guard: Guard,
        waiting: asyncio.Timeout,
    ) -> None:
        waits = [self._until_silent(nodes), *(trouble() for trouble in troubles)]
        tasks = list(map(asyncio.create_task, waits))
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        if not guard.connection:
            return waiting.reschedule(0)
        # Cut before cancelling: a commit cancelled while it waits for a replica reports success.
        cut(guard.connection)
        guard.was_cut = True
        if guard.direct_to and guard.direct_to in self.silent:
            # The node would start a process for each cancel when it is back, ahead of any login.
            return
        # Without the cancel, each such call would leave a coordinator backend waiting.
        with suppress(psycopg.Error):
            await guard.connection.cancel_safe(timeout=CANCEL_SECONDS)

    async def _check(self, node: Node | None) -> bool:
        if recheck := self._rechecks.pop(node, None):
            recheck.cancel()
        self._answered.discard(node)
        try:
            self.writable[node] = await self._probe(node, self._probe_seconds)
            self._answered.add(node)
        except psycopg.Error:
            # A node that finished other calls meanwhile is only busy.
            self.writable[node] = node in self._answered and self.writable.get(node, True)
        finally:
            del self._checks[node]
        if node not in self._answered:
            loop = asyncio.get_running_loop()
            self._rechecks[node] = loop.call_later(RECHECK_SECONDS, self.check, node)
            if node not in self.silent:
                self.silent.add(node)
                log.warning("node_silent", node=name_of(node))
        elif node in self.silent:
            self.silent.remove(node)
            log.info("node_answers_again", node=name_of(node))
        return self.writable[node]
