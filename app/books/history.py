"""Reads wallets with their snapshots, events and requests, a range of ids at a time.

The rows are streamed, so memory does not grow with the size of the ledger.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from enum import IntEnum
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from app.ledger.database import FOR_LONG_QUERIES
from app.ledger.events import Event
from app.ledger.program import Program, ProgramVersion
from app.ledger.stamps import EARLIEST
from app.ledger.sweep import IdRange
from sharding.connections import Connection

EVENTS_PER_RANGE = 50_000
LATEST = datetime(9000, 1, 1, tzinfo=UTC)


class RowKind(IntEnum):
    """What a row of history holds. Each wallet's rows come in this order."""

    # The wallet after its last archived event, with the sum of each account's archived legs.
    ARCHIVED_STATE = 0
    WALLET = 1
    SNAPSHOT = 2
    EVENTS = 3
    REQUESTS = 4


# Citus sends this to each shard as one statement, so a wallet's rows come from one snapshot.
_IN_RANGE = "wallet_id BETWEEN %(low)s AND %(high)s"
_IN_PERIOD = "created_at >= %(start)s AND created_at < %(end)s"
_HISTORY = f"""
    SELECT * FROM (
        SELECT wallet_id, {RowKind.WALLET} AS kind, version AS sort_key, row_to_json(w)::text
        FROM wallets AS w WHERE {_IN_RANGE} AND {{wallets}}
        UNION ALL
        SELECT wallet_id,
            CASE WHEN updated_at < %(start)s THEN {RowKind.ARCHIVED_STATE}
                ELSE {RowKind.SNAPSHOT} END,
            version,
            CASE WHEN updated_at >= %(start)s THEN row_to_json(s) ELSE json_build_array(s, ARRAY(
                SELECT json_build_array(account, sum((sides ->> 0)::bigint - (sides ->> 1)::bigint))
                FROM balance_snapshots AS months, jsonb_each(months.turnover) AS t (account, sides)
                WHERE months.wallet_id = s.wallet_id AND months.month <= s.month
                GROUP BY account)) END::text
        FROM balance_snapshots AS s
        WHERE {_IN_RANGE} AND {{snapshots}} AND NOT EXISTS (
            SELECT FROM balance_snapshots AS later
            WHERE later.wallet_id = s.wallet_id AND later.month > s.month
                AND later.updated_at < %(start)s)
        UNION ALL
        SELECT wallet_id, {RowKind.EVENTS}, sequence / 1000,
            '[' || string_agg(row_to_json(e)::text, ',') || ']'
        FROM ledger_events AS e
        WHERE {_IN_RANGE} AND {_IN_PERIOD}
        GROUP BY wallet_id, sequence / 1000
        UNION ALL
        SELECT wallet_id, {RowKind.REQUESTS}, coalesce(sequence, 0) / 1000, json_agg(
            json_build_array(
                scope, external_id, sequence, whole_position(body, position), due_at))::text
        FROM requests WHERE {_IN_RANGE} AND %(with_requests)s
        GROUP BY wallet_id, coalesce(sequence, 0) / 1000
    ) AS history
    ORDER BY wallet_id, kind, sort_key
"""
_WHOLE_HISTORY = _HISTORY.format(wallets="true", snapshots="true")
_HISTORY_OF_PERIOD = _HISTORY.format(
    wallets="false",
    snapshots=f"""updated_at < %(start)s AND wallet_id IN (
        SELECT wallet_id FROM ledger_events WHERE {_IN_RANGE} AND {_IN_PERIOD})""",
)


class WalletRange(NamedTuple):
    """The wallet ids from `low` to `high`, both included."""

    low: UUID
    high: UUID


class Programs(dict[int, Program]):
    """The versions of the program. Each is read when an event first names it."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __missing__(self, version: int) -> Program:
        query = "SELECT program_at(%s::integer), time_zone FROM ledger"
        [(document, zone)] = self._connection.execute(query, [version])
        self[version] = Program(ProgramVersion.model_validate(document), ZoneInfo(zone))
        return self[version]


@contextmanager
def long_transaction(connection: Connection) -> Iterator[None]:
    with connection.transaction():
        connection.execute(FOR_LONG_QUERIES)
        yield


def store_events(admin: Connection, events: Sequence[Event]) -> None:
    """Inserts events that already have their hashes, bypassing the write path."""
    admin.execute(
        "INSERT INTO ledger_events SELECT * FROM json_populate_recordset(NULL::ledger_events, %s)",
        [msgspec.json.encode(events).decode()],
    )


def wallet_ranges(count: int) -> list[WalletRange]:
    """Splits all ids into equal ranges. Ids are hashes, so each has about as many wallets."""
    ranges = (IdRange.of(rank, count) for rank in range(count))
    return [WalletRange(UUID(int=start), UUID(int=end - 1)) for start, end in ranges]


def read_history(
    connection: Connection,
    id_range: WalletRange,
    start: datetime | None,
    end: datetime = LATEST,
    with_requests: bool = False,
) -> Iterator[tuple[UUID, Iterator[tuple[UUID, int, int, str]]]]:
    """Yields each wallet's rows as (wallet id, RowKind, sort key, JSON). Call it in a transaction.

    Events before `start` are archived. With an `end`, it yields only the events before `end`, and
    the archived states that they follow.
    """
    bounds = {"start": start or EARLIEST, "end": end, "with_requests": with_requests}
    with connection.cursor("history") as cursor:
        cursor.itersize = 200
        cursor.execute(
            _WHOLE_HISTORY if end == LATEST else _HISTORY_OF_PERIOD, id_range._asdict() | bounds
        )
        yield from groupby(cursor, itemgetter(0))
