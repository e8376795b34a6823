"""Keeps the shard map fresh, and a pool of connections to each node that can be reached."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from uuid import UUID

import psycopg
import structlog
from psycopg import AsyncConnection
from psycopg.conninfo import make_conninfo
from psycopg.pq import TransactionStatus
from psycopg_pool import AsyncConnectionPool

from sharding.metrics import NO_DIRECT_ROUTE, POOL_IN_USE, POOL_LIMIT, POOL_WAIT, SentBatches
from sharding.shard_map import Node, ShardMap
from sharding.watchdog import time_limit

REFRESH_SECONDS = 1.0
CONNECT_SECONDS = 2
CONNECTIONS_PER_NODE = 16

log = structlog.get_logger()


class Router:
    """The map is only a hint: Citus forwards a call that arrives at the wrong node.

    `identity` is a query whose answer is the same on all nodes of this cluster and on no other.
    A worker's address, such as localhost:5432, can mean another server from where we stand.
    """

    def __init__(self, url: str, *, table: str, identity: str, direct: bool = True) -> None:
        self.shard_map = ShardMap()
        self._url = url
        self._table = table
        self._identity_query = identity
        self._identity: object = None
        self._direct = direct
        self._coordinator = self._new_pool(url, None)
        self._workers: dict[Node, AsyncConnectionPool] = {}
        # Kept out of its pool, which takes turns. One hot backend is quicker than several warm.
        self._favourites: dict[AsyncConnectionPool, AsyncConnection] = {}
        self._probes: dict[Node, asyncio.Task[None]] = {}
        self._unreachable: set[Node] = set()
        self._sent = SentBatches()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with await self._connect(self._url) as connection:
            self._identity = await self._identify(connection)
        async with self._coordinator:
            await self.refresh()
            await asyncio.gather(*self._probes.values())
            refresher = asyncio.create_task(self._keep_fresh())
            try:
                yield
            finally:
                tasks = [refresher, *self._probes.values()]
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
                for pool in (*self._workers.values(), self._coordinator):
                    await self._close(pool)

    @asynccontextmanager
    async def connection(self, node: Node | None, seconds: float) -> AsyncIterator[AsyncConnection]:
        """To `node`, or to the coordinator if that can't be reached, for at most `seconds`."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        pool = self._workers.get(node, self._coordinator) if node else self._coordinator
        connection = self._favourites.pop(pool, None) or await self._take(pool, seconds)
        try:
            with (
                time_limit(connection, deadline - loop.time()),
                POOL_IN_USE.labels(pool.name).track_inprogress(),
            ):
                yield connection
        finally:
            idle = connection.pgconn.transaction_status == TransactionStatus.IDLE
            if idle and pool not in self._favourites and not pool.closed:
                self._favourites[pool] = connection
            else:
                await self._put_back(pool, connection)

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

    async def _put_back(self, pool: AsyncConnectionPool, connection: AsyncConnection) -> None:
        broken = connection.broken
        await pool.putconn(connection)
        if broken and not pool.closed:
            # The others most likely died with it.
            await pool.drain()
            if favourite := self._favourites.pop(pool, None):
                await pool.putconn(favourite)

    async def _close(self, pool: AsyncConnectionPool) -> None:
        POOL_LIMIT.labels(pool.name).set(0)
        await pool.close()
        if favourite := self._favourites.pop(pool, None):
            await favourite.close()

    async def refresh(self) -> None:
        async with self.connection(None, CONNECT_SECONDS) as connection:
            old, self.shard_map = self.shard_map, await ShardMap.read(connection, self._table)
            self._sent.check(old, self.shard_map)
        wanted = self.shard_map.workers if self._direct else set()
        for node in self._workers.keys() - wanted:
            await self._close(self._workers.pop(node))
        for node in wanted - self._probes.keys():
            self._probes[node] = asyncio.create_task(self._probe(node))

    async def _keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            try:
                await self.refresh()
            except psycopg.Error as error:
                log.warning("shard_map_not_refreshed", error=str(error))

    async def _probe(self, node: Node) -> None:
        """Opens the direct route to a worker that answers, and closes it to one that stopped."""
        url = make_conninfo(self._url, host=node.host, port=node.port, hostaddr="")
        try:
            pool = self._workers.get(node)
            if pool and not pool.pop_stats().get("connections_errors"):
                return
            async with await self._connect(url) as connection:
                if await self._identify(connection) != self._identity:
                    raise psycopg.OperationalError("that address leads to another cluster")
            if not pool:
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
        finally:
            del self._probes[node]

    async def _identify(self, connection: AsyncConnection) -> object:
        with time_limit(connection, CONNECT_SECONDS):
            return await (await connection.execute(self._identity_query)).fetchall()

    @staticmethod
    async def _connect(url: str) -> AsyncConnection:
        return await AsyncConnection.connect(url, **CONNECTION_OPTIONS)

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


def name_of(node: Node | None) -> str:
    return str(node or "coordinator")


# A prepared call gains nothing, since Citus plans each one to find the node it belongs on.
CONNECTION_OPTIONS: dict[str, Any] = {
    "autocommit": True,
    "prepare_threshold": None,
    "connect_timeout": CONNECT_SECONDS,
    "client_encoding": "UTF8",
    "fallback_application_name": "bolso",
}
