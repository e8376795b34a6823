"""Waits for the synchronous standby, before we answer from a read.

Otherwise a repeat could report a write that a failover then loses.
"""

from collections.abc import Collection
from uuid import UUID

from psycopg import AsyncConnection

from app.ledger.functions import SqlFunction

_await_standby_in_sql = SqlFunction("await_standby", 1, type(None))


async def await_standby(connection: AsyncConnection, wallet_ids: Collection[UUID]) -> None:
    """Returns once a synchronous standby has all that was read of them, or at once with none."""
    if wallet_ids:
        await _await_standby_in_sql(connection, next(iter(wallet_ids)), wallet_ids)
