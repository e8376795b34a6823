"""Queries outside the write path: the API's reads, and the worker's bookkeeping.

A read is tried again if its connection is cut. `run`, `run_shard` and `transaction` may write, and
are not. Where a method takes `spent`, that is the part of its time limit that earlier tries used.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from math import inf
from typing import Any, Literal, TypeVar
from uuid import UUID

import psycopg
import structlog
from psycopg import sql
from psycopg.rows import namedtuple_row
from sqlalchemy import ClauseElement, Executable, Select, event, func, select
from sqlalchemy.exc import DBAPIError, InvalidatePoolError
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from app.ledger.calendar import Calendar
from app.ledger.outages import outages_as_unavailable
from app.ledger.replicas import ReplicaError, Replicas, ReplicaSettings, WalMark
from app.ledger.standbys import await_standby
from app.ledger.tables import AnyRow, archived_months
from schema import NAMESPACE
from sharding.batching import DEADLINE_SHARE, LOST_NODE, UnavailableError
from sharding.commits import confirmed
from sharding.connections import CONNECTION_OPTIONS
from sharding.deadline import deadline_start
from sharding.liveness import SilentNodeError
from sharding.retrying import retry_read
from sharding.router import Router
from sharding.shard_map import Node
from sharding.watchdog import has_hung_up, time_limit

# Whose rows a read may see: those of one wallet, or everyone's.
Tenant = UUID | Literal["all"]
Result = TypeVar("Result")

QUERY_SECONDS = 10
# A query with at least this time limit is treated as a long one.
REPORT_SECONDS = 300
# A process learns of a newly archived month within this time.
ARCHIVE_NEWS_SECONDS = 1.0
CONNECTIONS = 8
# Reads share a node's connections with the write path, and may use this many at once.
READS_PER_NODE = 4
# A read that begins just before its request's deadline still gets this share of the timeout.
LAST_READ_SHARE = 0.1

# Citus passes SET LOCAL on to other nodes, but not set_config(). It sends them the whole string
# that the statement came in, so the DO block gives it a string of its own.
_BECOME_READER = sql.SQL(
    "SET LOCAL ROLE {}; SET LOCAL statement_timeout = {};"
    " SET LOCAL citus.propagate_set_commands = 'local';"
    " DO $$ BEGIN SET LOCAL bolso.tenant = {}; END $$"
)
# The planner expects a typical wallet, and would sort a long history to find one page.
_IN_INDEX_ORDER = "DO $$ BEGIN SET LOCAL enable_sort = off; END $$;"

# Without this, a connection could go on reading a moved shard's old copy.
# The call also fails on a newer schema, which stops an outdated process.
_BEGIN_WORK = f"SELECT {NAMESPACE}.begin_work()"
# A long query gets one backend on each node, which leaves room for purchases.
# JIT is off, since it would compile the query again for each shard.
FOR_LONG_QUERIES = f"""
    DO $$ BEGIN
        PERFORM {NAMESPACE}.begin_work();
        SET LOCAL citus.max_adaptive_executor_pool_size = 1;
        SET LOCAL citus.propagate_set_commands = 'local';
        SET LOCAL jit = off;
        SET LOCAL work_mem = '64MB';
    END $$
"""

log = structlog.get_logger()


def _replace_if_hung_up(connection: Any, *_: object) -> None:
    """Without this, the first query after a restart of the server would fail."""
    if has_hung_up(connection.driver_connection):
        raise InvalidatePoolError


class Database:
    def __init__(
        self, url: str, router: Router, reader_role: str, wait_seconds: float, calendar: Calendar
    ) -> None:
        self.calendar = calendar
        self._archived: tuple[float, datetime | None] = -ARCHIVE_NEWS_SECONDS, None
        self._router = router
        self._wait_seconds = wait_seconds
        self._read_slots: defaultdict[Node | None, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(READS_PER_NODE)
        )
        self._reader_role = reader_role
        wanted, self._replicas = ReplicaSettings(), None
        if replica_url := wanted.replica_database_url:
            self._replicas = Replicas(replica_url.get_secret_value(), wanted.replica_wait_seconds)
        self.engine = create_async_engine(
            "postgresql+psycopg://",
            async_creator=lambda: self._connect(url),
            pool_size=CONNECTIONS,
            max_overflow=0,
            pool_timeout=wait_seconds,
            pool_use_lifo=True,
            hide_parameters=True,
        )
        event.listen(self.engine.sync_engine, "checkout", _replace_if_hung_up)

    async def _connect(self, url: str) -> psycopg.AsyncConnection:
        connection = await psycopg.AsyncConnection.connect(url, **CONNECTION_OPTIONS)
        await self._router.require_coordinator(connection)
        await connection.set_autocommit(False)
        return connection

    async def read(
        self, tenant: Tenant, query: Executable, seconds: float = QUERY_SECONDS
    ) -> Sequence[AnyRow]:
        """Through the coordinator, as the reader, under row-level security."""

        async def read(spent: float) -> Sequence[AnyRow]:
            async with self.transaction(seconds + 1, spent) as connection:
                await connection.exec_driver_sql(self._become_reader(tenant, seconds - spent))
                return (await connection.execute(query)).all()

        return await retry_read(self._router, None, seconds, read)

    async def read_as_writer(self, query: Executable) -> Sequence[AnyRow]:
        """For a table that the reader may not see. The query must change nothing."""

        async def read(connection: AsyncConnection) -> Sequence[AnyRow]:
            return (await connection.execute(query)).all()

        return await self.read_with(read)

    async def read_with(self, work: Callable[[AsyncConnection], Awaitable[Result]]) -> Result:
        """Like `read_as_writer`, for several queries."""

        async def read(spent: float) -> Result:
            async with self.transaction(QUERY_SECONDS, spent) as connection:
                return await work(connection)

        return await retry_read(self._router, None, QUERY_SECONDS, read)

    async def write_with(
        self, work: Callable[[AsyncConnection], Awaitable[Result]], seconds: float = QUERY_SECONDS
    ) -> Result:
        """For a write to every node that is safe to repeat.

        After a node's restart, each idle backend still has a dead connection to it. Citus replaces
        that for a read, but fails a write.
        """
        try:
            async with self.transaction(seconds) as connection:
                return await work(connection)
        except DBAPIError as error:
            if LOST_NODE not in str(error):
                raise
        await self.engine.dispose()
        async with self.transaction(seconds) as connection:
            return await work(connection)

    @property
    def has_silent_node(self) -> bool:
        return bool(self._router.liveness.silent)

    async def report(self, tenant: Tenant, query: Executable) -> Sequence[AnyRow]:
        """Like `read`, for a long query whose result no write depends on."""
        # Even on replicas, a report first asks every primary. Waiting would hold up the next.
        if self.has_silent_node:
            raise UnavailableError("A database node does not answer.")

        async def read(spent: float) -> Sequence[AnyRow]:
            async def work(connection: AsyncConnection) -> Sequence[AnyRow]:
                reader = self._become_reader(tenant, REPORT_SECONDS - spent)
                await connection.exec_driver_sql(reader)
                return (await connection.execute(query)).all()

            return await self.on_replicas(work, REPORT_SECONDS + 1, spent)

        return await retry_read(self._router, None, REPORT_SECONDS, read)

    async def on_replicas(
        self, work: Callable[[AsyncConnection], Awaitable[Result]], seconds: float, spent: float = 0
    ) -> Result:
        """`work` sees all that was committed by now. If replicas fail it, the primaries run it."""
        if self._replicas:
            async with self.transaction() as primary:
                mark = await WalMark.take(primary)
            began = time.monotonic() - spent
            try:
                async with self._replicas.past(mark, seconds - spent) as connection:
                    await connection.exec_driver_sql(FOR_LONG_QUERIES)
                    return await work(connection)
            except (ReplicaError, DBAPIError) as error:
                # A query that timed out on the replicas would only burden the primaries.
                if time.monotonic() - began >= seconds - 1:
                    raise
                log.warning("report_on_primaries", reason=str(error).partition("\n")[0])
        async with self.transaction(seconds, spent) as connection:
            return await work(connection)

    async def read_shard(
        self, tenant: Tenant | None, wallet_id: UUID, query: Select[*tuple[Any, ...]]
    ) -> list[AnyRow]:
        """Like `read`, for one wallet's rows, in one round trip to the node that has them.

        With no tenant it reads as the writer, for a table that the reader may not see.
        Within `one_deadline`, it ends with that. Otherwise it may take much longer on a slow node.
        """
        router = self._router
        patience, start = self._wait_seconds * DEADLINE_SHARE, deadline_start.get()
        waits_end = (start or time.monotonic()) + patience

        async def read(spent: float) -> list[AnyRow]:
            # The shard may have moved since the last try.
            node = router.shard_map.locate(wallet_id).node
            async with self._read_slot(node, waits_end - time.monotonic() if start else patience):
                if start:
                    wait_seconds = waits_end - time.monotonic()
                    seconds = wait_seconds + self._wait_seconds * LAST_READ_SHARE
                else:
                    # A retry waits for a node that has just died no longer than a write would.
                    wait_seconds = patience - spent % patience if spent else inf
                    seconds = QUERY_SECONDS + 1 - spent
                reader = f"{self._become_reader(tenant, QUERY_SECONDS - spent)};" if tenant else ""
                async with router.connection(
                    node, seconds, wait_seconds, [wallet_id]
                ) as connection:
                    return await self._in_one_trip(connection, query, reader + _IN_INDEX_ORDER)

        seconds = waits_end - time.monotonic() if start else QUERY_SECONDS
        return await retry_read(router, router.shard_map.locate(wallet_id).node, seconds, read)

    @asynccontextmanager
    async def _read_slot(self, node: Node | None, wait_seconds: float) -> AsyncIterator[None]:
        try:
            await asyncio.wait_for(self._read_slots[node].acquire(), wait_seconds)
        except TimeoutError:
            raise UnavailableError("Too many reads are waiting, or no time is left.") from None
        try:
            yield
        finally:
            self._read_slots[node].release()

    async def run_shard(self, wallet_id: UUID, query: ClauseElement) -> list[AnyRow]:
        """Like `run`, for one wallet's rows. It needs no node but the one that has them."""
        node = self._router.shard_map.locate(wallet_id).node
        async with self._router.connection(node, QUERY_SECONDS) as connection:
            with confirmed(connection):
                return await self._in_one_trip(connection, query)

    async def run_from_a_worker(
        self, query: ClauseElement, seconds: float = QUERY_SECONDS
    ) -> list[AnyRow]:
        """Like `run`, for a job's write to several nodes.

        If one of them freezes meanwhile, the backend waits for it with its locks held, and not even
        a cancel ends that. On the coordinator, those locks would block that node's failover.
        """
        router = self._router
        if self.has_silent_node:
            raise SilentNodeError
        node = min(router.shard_map.workers, default=None)
        async with router.guard() as guard, router.connection(node, seconds) as guard.connection:
            with confirmed(guard.connection):
                return await self._in_one_trip(guard.connection, query)

    async def _in_one_trip(
        self, connection: psycopg.AsyncConnection, query: ClauseElement, settings: str = ""
    ) -> list[Any]:
        compiled = query.compile(self.engine.sync_engine)
        script = f"BEGIN; {_BEGIN_WORK}; {settings} {compiled}; COMMIT"
        cursor = psycopg.AsyncClientCursor(connection, row_factory=namedtuple_row)
        with outages_as_unavailable():
            await cursor.execute(script, compiled.params)
        await cursor.set_result(-2)
        return await cursor.fetchall() if cursor.description else []

    async def await_standby(self, wallet_id: UUID | None = None) -> None:
        """Call it between reading one wallet and acting on that in another, since a failover
        could otherwise keep the effect and lose its cause. With no wallet, it waits for all."""
        shard_map = self._router.shard_map
        for key in [wallet_id] if wallet_id else shard_map.a_key_on_each_node.values():
            node = shard_map.locate(key).node
            async with self._router.connection(node, QUERY_SECONDS) as connection:
                await await_standby(connection, [key])

    async def archived_before(self, near: UUID | None = None) -> datetime | None:
        """Where the archive ends. Ask after a read, to know whether it may have missed events."""
        if (now := time.monotonic()) - self._archived[0] >= ARCHIVE_NEWS_SECONDS:
            query = select(func.max(archived_months.c.ends_at))
            rows = await (
                self.read_shard("all", near, query) if near else self.read_as_writer(query)
            )
            self._archived = now, rows[0][0]
        return self._archived[1]

    def _become_reader(self, tenant: Tenant, seconds: float) -> str:
        role = sql.Identifier(self._reader_role)
        statements = _BECOME_READER.format(role, f"{seconds:.3f}s", str(tenant)).as_string()
        return statements.replace("%", "%%")

    async def run(self, query: Executable, seconds: float = QUERY_SECONDS) -> Sequence[AnyRow]:
        """As the writer, which sees every row."""
        async with self.transaction(seconds) as connection:
            result = await connection.execute(query)
            return result.all() if result.returns_rows else []

    @asynccontextmanager
    async def transaction(
        self, seconds: float = QUERY_SECONDS, spent: float = 0
    ) -> AsyncIterator[AsyncConnection]:
        async with self._router.guard() as guard, self.engine.connect() as connection:
            driver = guard.connection = (await connection.get_raw_connection()).driver_connection
            assert driver
            with outages_as_unavailable(), time_limit(driver, seconds - spent), confirmed(driver):
                async with connection.begin():
                    is_long = seconds >= REPORT_SECONDS
                    await connection.exec_driver_sql(FOR_LONG_QUERIES if is_long else _BEGIN_WORK)
                    yield connection
