"""Calls the schema's SQL functions, which take an id that picks the node, and then JSON."""

from typing import Any, Generic, TypeVar
from uuid import UUID

import msgspec
from psycopg import AsyncConnection, AsyncRawCursor
from psycopg.types.json import Json

from app.ledger.outages import outages_as_unavailable
from schema import NAMESPACE
from sharding.commits import confirmed
from sharding.pools import WorkerConnection

Returned = TypeVar("Returned")

_encode = msgspec.json.Encoder().encode


class SqlFunction(Generic[Returned]):
    def __init__(self, name: str, json_arguments: int, returns: type[Returned]) -> None:
        # Citus sends a call on to the owning node only if it is a bare SELECT with one column.
        arguments = ", ".join(f"${n}" for n in range(1, json_arguments + 2))
        self._query = f"SELECT {NAMESPACE}.{name}({arguments})".encode()
        self._query_here = self._query + b", NULL"
        self._decode = msgspec.json.Decoder(returns).decode

    async def __call__(
        self, connection: AsyncConnection, route: UUID, *arguments: Any, spans_shards: bool = False
    ) -> Returned:
        """A call that `spans_shards` stays on its worker, even if the route's shard has just left.

        If Citus sent it after that shard, each statement for the others would have to come back.
        """
        stays = spans_shards and isinstance(connection, WorkerConnection)
        cursor, query = AsyncRawCursor(connection), self._query_here if stays else self._query
        with outages_as_unavailable(), confirmed(connection):
            # As bytes, since text would be one more copy of an order's pages.
            await cursor.execute(query, [route, *(Json(a, _encode) for a in arguments)])
        assert cursor.pgresult
        return self._decode(cursor.pgresult.get_value(0, 0) or b"null")
