"""Routes a call to its node: keeps the shard map fresh, and a route to each worker."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from math import inf
from uuid import UUID

import psycopg
import structlog
from psycopg import AsyncConnection, sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from sharding.cancelling import cancel_and_wait
from sharding.connections import (
    CONNECT_SECONDS,
    CONNECTION_OPTIONS,
    WORKER_IN_URL,
    is_worker,
    url_of_node,
)
from sharding.liveness import Guard, Liveness, SilentNodeError, Trouble
from sharding.metrics import NO_DIRECT_ROUTE, SentBatches
from sharding.pools import Lane, NodePool, WorkerConnection
from sharding.shard_map import Node, ShardMap
from sharding.watchdog import time_limit

REFRESH_SECONDS = 1.0
# For a while after a direct route is lost, it is tried this often. A worker that is back then need
# not warm up a second set of backends for calls through the coordinator.
REROUTE_SECONDS, REROUTE_FOR_SECONDS = 0.2, 60
CHECK_SECONDS = 5
POLL_SECONDS = 0.05

_PROBE = sql.SQL(
    "SET LOCAL lock_timeout = '100ms'; SET LOCAL statement_timeout = {}; {};"
    " SELECT current_setting('transaction_read_only') = 'off'"
)
_NO_OBSTACLE = sql.SQL("SELECT NULL")
_READ_A_SHARD = sql.SQL(", count(*) FROM {} WHERE {} = {}")

log = structlog.get_logger()


class Router:
    """The map is only a hint: Citus forwards a call that arrives at the wrong node.

    `identity` is a query that finds a row on all nodes of this cluster and on no other.
    It is needed because a worker's address, such as localhost:5432, can lead elsewhere from here.
    `obstacle` is a query that gives the reason why a node can't take writes, or null if it can.
    """

    def __init__(
        self,
        url: str,
        shard_map: ShardMap,
        *,
        table: str,
        identity: sql.Composed,
        obstacle: sql.Composable = _NO_OBSTACLE,
        key: str = "wallet_id",
        direct: bool = True,
        timeout_seconds: float = 2,
    ) -> None:
        self.shard_map = shard_map
        self.liveness = Liveness(self._probe, timeout_seconds)
        # The answer to the `obstacle` query in each node's last probe.
        self.obstacles: dict[Node | None, str | None] = {}
        self._obstacle_query = obstacle
        self._url = url
        self._table, self._key = table, key
        self._identity_query = identity
        self._knows_coordinator = False
        self._direct = direct
        self._coordinator = NodePool(url, None, self.liveness.silent, self.require_coordinator)
        self._workers: dict[Node, NodePool] = {}
        self._route_updates: dict[Node, asyncio.Task[None]] = {}
        self._unreachable: set[Node] = set()
        self._route_lost_at = -inf
        self._sent = SentBatches()
        self._map_wanted = asyncio.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._coordinator:
            self._update_routes()
            await asyncio.gather(*self._route_updates.values())
            refreshers = [
                *map(asyncio.create_task, (self._refresh_forever(), self._reroute_forever()))
            ]
            try:
                yield
            finally:
                # These stop first, since they start the route updates.
                await cancel_and_wait(refreshers)
                await cancel_and_wait(self._route_updates.values())
                await self.liveness.stop()
                for pool in (*self._workers.values(), self._coordinator):
                    await pool.retire()

    @asynccontextmanager
    async def connection(
        self,
        node: Node | None,
        seconds: float,
        wait_seconds: float = inf,
        keys: Collection[UUID] = (),
        lane: Lane = Lane.SHARED,
    ) -> AsyncIterator[AsyncConnection]:
        """Lends a connection to `node`, or to the coordinator if there is no direct route.

        It is cut after `seconds`, or within the router's timeout if a node that it needs is silent.
        The wait for it ends after `wait_seconds`.

        A slow call is also cut if one of its `keys` has left the node. Citus may have forwarded it
        to a node that is frozen, and the work of this healthy one would wait behind it.
        """
        troubles = [partial(self._until_moved, node, keys)] if keys else []
        async with (
            self.guard(node, *troubles) as guard,
            self._lease(node, seconds, wait_seconds, lane) as guard.connection,
        ):
            guard.direct_to = node if isinstance(guard.connection, WorkerConnection) else None
            yield guard.connection
        self.liveness.note_answer(node)

    def has_moved(self, node: Node | None, keys: Collection[UUID]) -> bool:
        return any(self.shard_map.locate(key).node != node for key in keys)

    async def _until_moved(self, node: Node | None, keys: Collection[UUID]) -> None:
        self._map_wanted.set()
        while not self.has_moved(node, keys):
            checked = self.shard_map
            while self.shard_map is checked:  # noqa: ASYNC110
                await asyncio.sleep(POLL_SECONDS)

    def guard(
        self, node: Node | None = None, *troubles: Trouble
    ) -> AbstractAsyncContextManager[Guard]:
        """Guards a call to one worker. With no node, the call may need any of them."""
        if node in self.liveness.silent:
            raise SilentNodeError
        return self.liveness.guard((node,) if node else self.shard_map.nodes, *troubles)

    def _lease(
        self, node: Node | None, seconds: float, wait_seconds: float = inf, lane: Lane = Lane.SHARED
    ) -> AbstractAsyncContextManager[AsyncConnection]:
        pool = self._workers.get(node, self._coordinator) if node else self._coordinator
        return pool.lease(seconds, wait_seconds, lane)

    async def _probe(self, node: Node | None, seconds: float) -> bool:
        writable = await self._takes_writes(node, seconds)
        if node in self.liveness.silent and self._is_rerouting():
            # Calls through the coordinator would warm up other backends, and slow the direct login.
            with suppress(TimeoutError):
                async with asyncio.timeout(CONNECT_SECONDS):
                    while node in self._unreachable:  # noqa: ASYNC110
                        await asyncio.sleep(POLL_SECONDS)
        return writable

    async def _takes_writes(self, node: Node | None, seconds: float) -> bool:
        """Asks by the route that a write would take."""
        # The server times out just before we do, so that no statement is left waiting there.
        script = _PROBE.format(round(seconds * 900), self._obstacle_query)
        # It touches a shard, since the coordinator would answer a bare SELECT for a dead worker.
        if key := self.shard_map.a_key_on_each_node.get(node):
            names = map(sql.Identifier, (self._table, self._key))
            script += _READ_A_SHARD.format(*names, key)
        async with self._lease(node, seconds) as connection:
            try:
                cursor = await connection.execute(script)
            except psycopg.Error as error:
                if means_node_is_down(error):
                    raise
                # The error may come from a lock on that shard. Even so, the node has answered.
                return self.liveness.writable.get(node, True)
            [(self.obstacles[node],)] = await (await cursor.set_result(-2)).fetchall()
            [(writable, *_)] = await (await cursor.set_result(-1)).fetchall()
            if not writable:
                await connection.close()
            return bool(writable)

    def note_batch(self, node: Node | None, keys: list[UUID]) -> None:
        """Counts the batch as misrouted if Citus has to forward it to another node."""
        if not self._direct:
            return
        if node and node not in self._workers:
            NO_DIRECT_ROUTE.inc()
        else:
            self._sent.add(node, keys)

    async def refresh(self) -> None:
        shard_map = await self._read_map()
        self._sent.check(self.shard_map, shard_map)
        if shard_map != self.shard_map:
            self.shard_map = shard_map

    async def _read_map(self) -> ShardMap:
        """Every worker has a copy of the map, which serves while the coordinator is away."""
        failure: psycopg.Error = SilentNodeError()
        for node in (None, *self._workers):
            if node in self.liveness.silent:
                continue
            try:
                async with self._lease(node, CONNECT_SECONDS) as connection:
                    found = await ShardMap.read(connection, self._table)
            except psycopg.Error as error:
                failure = error
                continue
            if not node:
                return found
            # A worker that was removed has no map, and Citus tells no worker of the poolers.
            if found.workers:
                return replace(found, poolers=found.poolers | self.shard_map.poolers)
        raise failure

    async def _refresh_forever(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(REFRESH_SECONDS - POLL_SECONDS):
                    await self._map_wanted.wait()
            self._map_wanted.clear()
            try:
                await self.refresh()
            except psycopg.Error as error:
                log.warning("shard_map_not_refreshed", error=str(error))
            # This runs after a failure too, since a worker may come back before the coordinator.
            self._update_routes()

    async def _reroute_forever(self) -> None:
        while True:
            await asyncio.sleep(REROUTE_SECONDS)
            if self._is_rerouting():
                self._update_routes()

    def _is_rerouting(self) -> bool:
        is_recent = time.monotonic() < self._route_lost_at + REROUTE_FOR_SECONDS
        return is_recent and bool(self._unreachable)

    def _update_routes(self) -> None:
        wanted = self.shard_map.workers if self._direct else set()
        for node in (wanted | self._workers.keys()) - self._route_updates.keys():
            work = self._update_route(node) if node in wanted else self._workers.pop(node).retire()
            self._route_updates[node] = asyncio.create_task(work)
            self._route_updates[node].add_done_callback(partial(self._route_updates.pop, node))

    async def _update_route(self, node: Node) -> None:
        """Opens the direct route to a worker that answers, and closes it to one that stopped."""
        try:
            if pool := self._workers.get(node):
                if pool.pop_stats().get("connections_errors"):
                    await self._require_same_cluster(str(pool.conninfo))
            else:
                url = await self._find_worker_url(node)
                pool = NodePool(url, node, self.liveness.silent)
                await pool.open()
                self._workers[node] = pool
            if node in self._unreachable:
                self._unreachable.remove(node)
                log.info("routing_directly_again", node=str(node))
        except psycopg.Error as error:
            if node not in self._unreachable:
                self._unreachable.add(node)
                log.warning("routing_through_coordinator", node=str(node), error=str(error))
            if node in self._workers:
                self._route_lost_at = time.monotonic()
                await self._workers.pop(node).retire()

    async def _find_worker_url(self, node: Node) -> str:
        """Prefers the worker's pooler, unless it can't be reached from here."""
        url = url_of_node(self._url, node)
        if pooler := self.shard_map.poolers.get(node):
            with suppress(psycopg.Error):
                return await self._require_same_cluster(
                    make_conninfo(url, **conninfo_to_dict(pooler))
                )
        return await self._require_same_cluster(url)

    async def _require_same_cluster(self, url: str) -> str:
        async with await AsyncConnection.connect(url, **CONNECTION_OPTIONS) as connection:
            with time_limit(connection, CONNECT_SECONDS):
                await self._check_identity(connection)
        return url

    async def _check_identity(self, connection: AsyncConnection) -> None:
        if not (await connection.execute(self._identity_query)).rowcount:
            raise psycopg.OperationalError("that address leads to another cluster")

    async def require_coordinator(self, connection: AsyncConnection) -> None:
        """Closes a new connection that leads elsewhere. To libpq, a worker is a primary too."""
        try:
            with time_limit(connection, CHECK_SECONDS):
                if await is_worker(connection):
                    raise psycopg.OperationalError(WORKER_IN_URL)
                # The process may have learnt which cluster this is from a worker.
                if not self._knows_coordinator:
                    await self._check_identity(connection)
                    self._knows_coordinator = True
        except BaseException:
            await connection.close()
            raise


def means_node_is_down(error: Exception) -> bool:
    """The node can't be reached, is stopping or starting, or is no longer the primary."""
    state = getattr(error, "sqlstate", None) or ""
    is_lost = isinstance(error, psycopg.OperationalError) and state[:2] in ("", "08", "57")
    return is_lost or isinstance(error, psycopg.errors.ReadOnlySqlTransaction)
