"""Read replicas, for reports alone. A report waits until they have all that was committed."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import psycopg
from psycopg.conninfo import conninfo_to_dict
from pydantic import Field, SecretStr, field_validator
from sqlalchemy import NullPool
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from app.platform.settings import Environment
from sharding.connections import CONNECT_SECONDS, CONNECTION_OPTIONS
from sharding.watchdog import time_limit

CHECK_SECONDS = 5
# Each check logs in to every replica, so checks are spaced out.
PAUSE_SECONDS = 0.25

_HAS_CITUS = "SELECT to_regclass('pg_catalog.pg_dist_node') IS NOT NULL"
_PLACEMENTS = """
    SELECT md5(string_agg(shardid || ':' || groupid, ',' ORDER BY shardid, groupid))
    FROM pg_dist_placement
"""
_WRITTEN = "pg_current_wal_flush_lsn() - '0/0'"
_REPLAYED = "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() - '0/0' END"
# On a replica's connection this asks the workers' replicas, and elsewhere their primaries.
_OF_WORKERS = """
    SELECT groupid, CASE WHEN success THEN nullif(result, '') END
    FROM run_command_on_workers(%s) JOIN pg_dist_node USING (nodename, nodeport)
"""


class ReplicaSettings(Environment):
    replica_database_url: SecretStr | None = None
    replica_wait_seconds: float = Field(5, ge=0, le=300)

    @field_validator("replica_database_url")
    @classmethod
    def _is_a_url(cls, url: SecretStr | None) -> SecretStr | None:
        try:
            conninfo_to_dict(url.get_secret_value() if url else "")
        except psycopg.Error:
            raise ValueError("is not of the form postgresql://USER@HOST:PORT/DATABASE") from None
        return url


class ReplicaError(Exception):
    """The replicas can't give the primaries' answer now."""


class WalMark(NamedTuple):
    """The primaries' WAL positions and shard placements at one moment."""

    layout: tuple[object, str | None]
    # Bytes of WAL, by node group.
    positions: dict[int, int | None]

    @classmethod
    async def take(cls, primary: AsyncConnection) -> "WalMark":
        # In this order, so that the positions cover the copy of a shard that has moved.
        layout = await _layout(primary)
        return cls(layout, dict(await _positions(primary, _WRITTEN, _WRITTEN)))


class Replicas:
    def __init__(self, url: str, wait_seconds: float) -> None:
        self._wait_seconds = wait_seconds
        given = conninfo_to_dict(url).get("options", "")
        options: dict[str, Any] = CONNECTION_OPTIONS | {
            "autocommit": False,
            # Half of the wait, which leaves the rest for the URL's next host.
            "connect_timeout": max(CONNECT_SECONDS, round(wait_seconds / 2)),
            "target_session_attrs": "prefer-standby",
            "options": f"-c citus.use_secondary_nodes=always {given}",
        }
        # No pool: on a replica, only a new backend is sure to know where the shards are.
        self._engine = create_async_engine(
            "postgresql+psycopg://",
            async_creator=lambda: psycopg.AsyncConnection.connect(url, **options),
            poolclass=NullPool,
            hide_parameters=True,
        )

    @asynccontextmanager
    async def past(self, mark: WalMark, seconds: float) -> AsyncIterator[AsyncConnection]:
        """A transaction that sees all that the primaries had at `mark`, or raises."""
        async with self._engine.connect() as connection:
            driver = (await connection.get_raw_connection()).driver_connection
            assert driver
            deadline = time.monotonic() + self._wait_seconds
            with time_limit(driver, self._wait_seconds + CHECK_SECONDS):
                while behind := await _behind(connection, mark):
                    if time.monotonic() > deadline:
                        raise ReplicaError(f"Node group {min(behind)} has no replica up to date.")
                    await asyncio.sleep(PAUSE_SECONDS)
                await connection.rollback()
            with time_limit(driver, seconds):
                yield connection
                await connection.rollback()
                # The replica of a shard's new node may have had only a part of its rows.
                if await _layout(connection) != mark.layout:
                    raise ReplicaError("A shard moved meanwhile, or this is another ledger.")


async def _behind(replica: AsyncConnection, mark: WalMark) -> set[int]:
    """Citus may pick any replica of a group, so all of them count."""
    found = await _positions(replica, f"coalesce({_REPLAYED}, {_WRITTEN})", _REPLAYED)
    behind = mark.positions.keys() - {group for group, _ in found}
    for group, position in found:
        wanted = mark.positions.get(group)
        if position is None or wanted is None or position < wanted:
            behind.add(group)
    return behind


async def _positions(
    connection: AsyncConnection, here: str, on_workers: str
) -> list[tuple[int, int | None]]:
    rows = [*await connection.exec_driver_sql(f"SELECT 0, {here}")]
    if await _value(connection, _HAS_CITUS):
        rows += await connection.exec_driver_sql(_OF_WORKERS, (f"SELECT {on_workers}",))
    return [(group, None if position is None else int(position)) for group, position in rows]


async def _layout(connection: AsyncConnection) -> tuple[object, str | None]:
    ledger_id = await _value(connection, "SELECT ledger_id FROM ledger")
    is_sharded = await _value(connection, _HAS_CITUS)
    return ledger_id, await _value(connection, _PLACEMENTS) if is_sharded else None


async def _value(connection: AsyncConnection, query: str) -> Any:
    return (await connection.exec_driver_sql(query)).scalar()
