"""Queries through the coordinator: the API's reads, and the worker's bookkeeping."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, Literal
from uuid import UUID

import psycopg
from sqlalchemy import Executable, text
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from app.ledger.tables import AnyRow
from sharding.router import CONNECTION_OPTIONS
from sharding.watchdog import time_limit

# Whose rows a read may see: those of one wallet, or everyone's.
Tenant = UUID | Literal["all"]

QUERY_SECONDS = 10
CONNECTIONS = 8
_OPTIONS: dict[str, Any] = {**CONNECTION_OPTIONS, "autocommit": False}

_BECOME_READER = text(
    "SELECT set_config('role', :role, true), set_config('statement_timeout', :timeout, true),"
    " set_config('citus.propagate_set_commands', 'local', true)"
)


class Database:
    def __init__(self, url: str, reader_role: str, wait_seconds: float) -> None:
        self._reader_role = reader_role
        self.engine = create_async_engine(
            "postgresql+psycopg://",
            async_creator=lambda: psycopg.AsyncConnection.connect(url, **_OPTIONS),
            pool_size=CONNECTIONS,
            max_overflow=0,
            pool_timeout=wait_seconds,
            pool_use_lifo=True,
            hide_parameters=True,
        )

    async def read(
        self, tenant: Tenant, query: Executable, seconds: float = QUERY_SECONDS
    ) -> Sequence[AnyRow]:
        """As the reader, under row-level security."""
        async with self._transaction(seconds + 1) as connection:
            timeout = f"{seconds}s"
            await connection.execute(
                _BECOME_READER, {"role": self._reader_role, "timeout": timeout}
            )
            # Citus passes SET LOCAL on to its workers, but not set_config().
            setting = psycopg.sql.SQL("SET LOCAL bolso.tenant = {}").format(str(tenant))
            await connection.exec_driver_sql(setting.as_string())
            return (await connection.execute(query)).all()

    async def run(self, query: Executable, seconds: float = QUERY_SECONDS) -> Sequence[AnyRow]:
        """As the writer, which sees every row."""
        async with self._transaction(seconds) as connection:
            result = await connection.execute(query)
            return result.all() if result.returns_rows else []

    @asynccontextmanager
    async def _transaction(self, seconds: float) -> AsyncIterator[AsyncConnection]:
        async with self.engine.connect() as connection:
            driver = (await connection.get_raw_connection()).driver_connection
            assert driver
            with time_limit(driver, seconds):
                async with connection.begin():
                    yield connection
