"""Keeps the shard map fresh, and a pool of connections to each node that can be reached."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from uuid import UUID

import psycopg
import structlog
from psycopg import AsyncConnection, sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import TransactionStatus
from psycopg_pool import AsyncConnectionPool

from sharding.connections import CONNECT_SECONDS, CONNECTION_OPTIONS, url_of_node
from sharding.liveness import Guard, Liveness, SilentNodeError
from sharding.metrics import NO_DIRECT_ROUTE, POOL_IN_USE, POOL_LIMIT, POOL_WAIT, SentBatches
from sharding.shard_map import Node, ShardMap, name_of
from sharding.watchdog import has_hung_up, time_limit

REFRESH_SECONDS = 1.0
# For the first map, without which the process would end.
START_SECONDS = 30
CONNECTIONS_PER_NODE = 16

_PROBE = sql.SQL(
    "SET LOCAL lock_timeout = '100ms'; SET LOCAL statement_timeout = {}; {};"
    " SELECT current_setting('transaction_read_only') = 'off'"
)
_NO_OBSTACLE = sql.SQL("SELECT NULL")
_OF_A_SHARD = sql.SQL(", count(*) FROM {} WHERE {} = {}")

log = structlog.get_logger()


class Router:
    """The map is only a hint: Citus forwards a call that arrives at the wrong node.

    `identity` is a query whose answer is the same on all nodes of this cluster and on no other.
    A worker's address, such as localhost:5432, can mean another server from where we stand.
    `obstacle` is a query that says why a node which answers can't take writes, or gives null.
    """

    def __init__(
        self,
        url: str,
        *,
        table: str,
        identity: str,
        obstacle: sql.Composable = _NO_OBSTACLE,
        key: str = "wallet_id",
        direct: bool = True,
        timeout_seconds: float = 2,
    ) -> None:
        self.shard_map = ShardMap()
        self.liveness = Liveness(self._probe, timeout_seconds)
        # As of each node's last probe.
        self.obstacles: dict[Node | None, str | None] = {}
        self._obstacle_query = obstacle
        self._url = url
        self._table, self._key = table, key
        self._identity_query = identity
        self._identity: object = None
        self._direct = direct
        self._coordinator = self._new_pool(url, None)
        self._workers: dict[Node, AsyncConnectionPool] = {}
        # Kept out of its pool, which takes turns. One hot backend is quicker than several warm.
        self._favourites: dict[AsyncConnectionPool, AsyncConnection] = {}
        self._tending: dict[Node, asyncio.Task[None]] = {}
        self._unreachable: set[Node] = set()
        self._sent = SentBatches()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._identity = await self._identify(self._url)
        async with self._coordinator:
            await self.refresh(START_SECONDS)
            self._tend_routes()
            await asyncio.gather(*self._tending.values())
            refresher = asyncio.create_task(self._keep_fresh())
            try:
                yield
            finally:
                tasks = [refresher, *self._tending.values()]
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
                await self.liveness.stop()
                for pool in (*self._workers.values(), self._coordinator):
                    await self._close(pool)

    @asynccontextmanager
    async def connection(self, node: Node | None, seconds: float) -> AsyncIterator[AsyncConnection]:
        """To `node`, or to the coordinator if that can't be reached, for at most `seconds`.

        However long that is, the call fails within the timeout if a node that it needs is silent.
        """
        async with self.guard(node) as guard, self._lease(node, seconds) as guard.connection:
            yield guard.connection
        self.liveness.note_answer(node)

    def guard(self, node: Node | None = None) -> AbstractAsyncContextManager[Guard]:
        """For a call to one worker, or through the coordinator to any."""
        if node in self.liveness.silent:
            raise SilentNodeError
        return self.liveness.guard((node,) if node else self.shard_map.nodes)

    @asynccontextmanager
    async def _lease(self, node: Node | None, seconds: float) -> AsyncIterator[AsyncConnection]:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        route = node if node in self._workers else None
        pool = self._workers[route] if route else self._coordinator
        connection = self._favourites.pop(pool, None) or await self._take(pool, seconds)
        while has_hung_up(connection):
            await connection.close()
            await pool.putconn(connection)
            connection = await self._take(pool, deadline - loop.time())
        try:
            with (
                time_limit(connection, deadline - loop.time()),
                POOL_IN_USE.labels(pool.name).track_inprogress(),
            ):
                yield connection
        except psycopg.errors.ReadOnlySqlTransaction:
            # A former primary. A new connection may lead to its successor.
            await connection.close()
            raise
        finally:
            idle = connection.pgconn.transaction_status == TransactionStatus.IDLE
            if idle and pool not in self._favourites and not pool.closed:
                self._favourites[pool] = connection
            else:
                await self._put_back(pool, connection, route in self.liveness.silent)

    async def _probe(self, node: Node | None, seconds: float) -> bool:
        """By the route that a write would take."""
        # The server's own limit comes first, so that it is left with nothing to wait for.
        script = _PROBE.format(round(seconds * 900), self._obstacle_query)
        # It touches a shard, since the coordinator would answer a bare SELECT for a dead worker.
        if key := self.shard_map.a_key_on_each_node.get(node):
            names = map(sql.Identifier, (self._table, self._key))
            script += _OF_A_SHARD.format(*names, key)
        async with self._lease(node, seconds) as connection:
            try:
                cursor = await connection.execute(script)
            except psycopg.Error as error:
                if means_node_is_down(error):
                    raise
                # Such as a lock on that shard. Even so, the node has answered.
                return self.liveness.writable.get(node, True)
            [(self.obstacles[node],)] = await (await cursor.set_result(-2)).fetchall()
            [(writable, *_)] = await (await cursor.set_result(-1)).fetchall()
            if not writable:
                await connection.close()
            return bool(writable)

    def note_batch(self, node: Node | None, keys: list[UUID]) -> None:
        """Counts it if it goes, or turns out to have gone, to a node that must forward it."""
        if not self._direct:
            return
        if node and node not in self._workers:
            NO_DIRECT_ROUTE.inc()
        else:
            self._sent.add(node, keys)

    @staticmethod
    async def _take(pool: AsyncConnectionPool, seconds: float) -> AsyncConnection:
        began = time.perf_counter()
        try:
            return await pool.getconn(seconds)
        finally:
            POOL_WAIT.labels(pool.name).inc(time.perf_counter() - began)

    async def _put_back(
        self, pool: AsyncConnectionPool, connection: AsyncConnection, is_silent: bool
    ) -> None:
        broken = connection.broken
        await pool.putconn(connection)
        if broken and is_silent and not pool.closed:
            # The others would hang too, even after another server has taken over its address.
            await pool.drain()
            if favourite := self._favourites.pop(pool, None):
                await pool.putconn(favourite)

    async def _close(self, pool: AsyncConnectionPool) -> None:
        POOL_LIMIT.labels(pool.name).set(0)
        await pool.close()
        if favourite := self._favourites.pop(pool, None):
            await favourite.close()

    async def refresh(self, seconds: float = CONNECT_SECONDS) -> None:
        async with self._lease(None, seconds) as connection:
            shard_map = await ShardMap.read(connection, self._table)
        self._sent.check(self.shard_map, shard_map)
        if shard_map != self.shard_map:
            self.shard_map = shard_map

    async def _keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            try:
                await self.refresh()
            except psycopg.Error as error:
                log.warning("shard_map_not_refreshed", error=str(error))
            # Even so: a worker may come back before the coordinator does.
            self._tend_routes()

    def _tend_routes(self) -> None:
        wanted = self.shard_map.workers if self._direct else set()
        for node in (wanted | self._workers.keys()) - self._tending.keys():
            work = self._tend(node) if node in wanted else self._close(self._workers.pop(node))
            self._tending[node] = asyncio.create_task(work)
            self._tending[node].add_done_callback(partial(self._tending.pop, node))

    async def _tend(self, node: Node) -> None:
        """Opens the direct route to a worker that answers, and closes it to one that stopped."""
        try:
            if pool := self._workers.get(node):
                if pool.pop_stats().get("connections_errors"):
                    await self._try(str(pool.conninfo))
            else:
                url = await self._way_to(node)
                pool = self._new_pool(url, node)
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
                await self._close(self._workers.pop(node))

    async def _way_to(self, node: Node) -> str:
        """Through the worker's pooler, unless only the other nodes can reach that."""
        url = url_of_node(self._url, node)
        if pooler := self.shard_map.poolers.get(node):
            with suppress(psycopg.Error):
                return await self._try(make_conninfo(url, **conninfo_to_dict(pooler)))
        return await self._try(url)

    async def _try(self, url: str) -> str:
        if await self._identify(url) != self._identity:
            raise psycopg.OperationalError("that address leads to another cluster")
        return url

    async def _identify(self, url: str) -> object:
        async with await AsyncConnection.connect(url, **CONNECTION_OPTIONS) as connection:
            with time_limit(connection, CONNECT_SECONDS):
                return await (await connection.execute(self._identity_query)).fetchall()

    @staticmethod
    def _new_pool(url: str, node: Node | None) -> AsyncConnectionPool:
        POOL_LIMIT.labels(name_of(node)).set(CONNECTIONS_PER_NODE)
        # Few and long-lived, because Citus caches plans for each connection and shard.
        return AsyncConnectionPool(
            url,
            name=name_of(node),
            kwargs=CONNECTION_OPTIONS,
            min_size=1,
            max_size=CONNECTIONS_PER_NODE,
            max_idle=30,
            reconnect_timeout=1,
            open=False,
        )


def means_node_is_down(error: Exception) -> bool:
    """It can't be reached, is stopping or starting, or is no longer the primary."""
    state = getattr(error, "sqlstate", None) or ""
    is_lost = isinstance(error, psycopg.OperationalError) and state[:2] in ("", "08", "57")
    return is_lost or isinstance(error, psycopg.errors.ReadOnlySqlTransaction)
