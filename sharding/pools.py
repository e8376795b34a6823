"""Lends the connections to one node, and keeps the busiest ones hot."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Container
from contextlib import asynccontextmanager
from enum import Enum

import psycopg
from psycopg import AsyncConnection
from psycopg.pq import TransactionStatus
from psycopg_pool import AsyncConnectionPool

from sharding.connections import CONNECTION_OPTIONS
from sharding.metrics import POOL_IN_USE, POOL_LIMIT, POOL_WAIT
from sharding.shard_map import Node, name_of
from sharding.watchdog import has_hung_up, time_limit

CONNECTIONS_PER_NODE = 16


class Lane(Enum):
    SHARED = 0
    # For the batches that carry most of the work. They need plans for all of the node's shards.
    MAIN = 1


class WorkerConnection(AsyncConnection):
    """It leads straight to a worker."""


class NodePool(AsyncConnectionPool):
    """With no node, it leads to the coordinator. `silent` has the nodes that don't answer now."""

    def __init__(
        self,
        url: str,
        node: Node | None,
        silent: Container[Node | None],
        configure: Callable[[AsyncConnection], Awaitable[None]] | None = None,
    ) -> None:
        POOL_LIMIT.labels(name_of(node)).set(CONNECTIONS_PER_NODE)
        # Few and long-lived, because Citus caches plans for each connection and shard.
        super().__init__(
            url,
            connection_class=WorkerConnection if node else AsyncConnection,
            name=name_of(node),
            kwargs=CONNECTION_OPTIONS,
            configure=configure,
            min_size=1,
            max_size=CONNECTIONS_PER_NODE,
            max_idle=30,
            reconnect_timeout=1,
            # A frozen worker queues each login that we gave up, and must get through them all.
            num_workers=1 if node else 3,
            open=False,
        )
        self._node, self._silent = node, silent
        # A pool rotates its connections, and one backend with hot caches is quicker than several
        # that take turns. So each lane keeps one connection out of the pool, and uses it first.
        self._hot: dict[Lane, AsyncConnection] = {}

    @asynccontextmanager
    async def lease(
        self, seconds: float, wait_seconds: float, lane: Lane
    ) -> AsyncIterator[AsyncConnection]:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        connection = (
            self._hot.pop(lane, None)
            or self._hot.pop(Lane.SHARED, None)
            or await self._take(min(seconds, wait_seconds))
        )
        while has_hung_up(connection):
            await connection.close()
            await self.putconn(connection)
            connection = await self._take(min(deadline - loop.time(), wait_seconds))
        try:
            with (
                time_limit(connection, deadline - loop.time()),
                POOL_IN_USE.labels(self.name).track_inprogress(),
            ):
                yield connection
        except psycopg.errors.ReadOnlySqlTransaction:
            # This is a former primary. A new connection may lead to its successor.
            await connection.close()
            raise
        finally:
            idle = connection.pgconn.transaction_status == TransactionStatus.IDLE
            if idle and lane not in self._hot and not self.closed:
                self._hot[lane] = connection
            else:
                await self._put_back(connection)

    async def retire(self) -> None:
        POOL_LIMIT.labels(self.name).set(0)
        await self.close()
        for hot in self._pop_hot():
            await hot.close()

    async def _take(self, seconds: float) -> AsyncConnection:
        began = time.perf_counter()
        try:
            return await self.getconn(seconds)
        finally:
            POOL_WAIT.labels(self.name).inc(time.perf_counter() - began)

    async def _put_back(self, connection: AsyncConnection) -> None:
        is_lost = connection.broken and self._node in self._silent
        await self.putconn(connection)
        if is_lost and not self.closed:
            # The pool's other connections would hang too, even if a new server has the address.
            await self.drain()
            for hot in self._pop_hot():
                await self.putconn(hot)

    def _pop_hot(self) -> list[AsyncConnection]:
        return [self._hot.pop(lane) for lane in list(self._hot)]
