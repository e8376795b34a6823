"""Reads of one wallet's events, and of an employer's employees, that several features share."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
from sqlalchemy import Select, any_, cast, func, select
from sqlalchemy.dialects.postgresql import ARRAY

from app.ledger.database import Database
from app.ledger.events import PastEvent
from app.ledger.tables import balance_snapshots, employee_directory, events, ledger_events
from app.platform.problems import RefusedError, archived, not_found

employees = employee_directory.c


def employees_of(employer_id: UUID) -> Select[*tuple[Any, ...]]:
    return select(employee_directory).where(employees.employer_id == employer_id)


def named(employer_id: UUID, column: str, names: Iterable[object]) -> Select[*tuple[Any, ...]]:
    """Those who have one of these CPFs, or one of these wallet ids."""
    # As one string, which the driver sends far faster than a list.
    listed = func.string_to_array(",".join(map(str, names)), ",")
    wanted = cast(listed, ARRAY(employees[column].type))
    return employees_of(employer_id).where(employees[column] == any_(wanted))


def events_of(wallet_id: UUID) -> Select[*tuple[Any, ...]]:
    return select(ledger_events).where(events.wallet_id == wallet_id)


class ArchivedPart(NamedTuple):
    before: datetime
    # The wallet after its last archived event.
    version: int
    updated_at: datetime
    balances: dict[str, int]


async def archived_part(database: Database, wallet_id: UUID) -> ArchivedPart | None:
    if not (line := await database.archived_before(wallet_id)):
        return None
    last = balance_snapshots.c
    query = (
        select(last.version, last.updated_at, last.balances)
        .where(last.wallet_id == wallet_id, last.updated_at < line)
        .order_by(last.version.desc())
    )
    rows = await database.read_shard(wallet_id, wallet_id, query.limit(1))
    return ArchivedPart(line, *rows[0]) if rows else None


async def no_such_event(database: Database, wallet_id: UUID, sequence: int) -> RefusedError:
    gone = await archived_part(database, wallet_id)
    return archived() if gone and sequence <= gone.version else not_found("transaction")


async def past_event(database: Database, wallet_id: UUID, sequence: int) -> PastEvent | None:
    """For an event that is known to have been stored. None if it is archived."""
    query = events_of(wallet_id).where(events.sequence == sequence)
    for row in await database.read_shard(wallet_id, wallet_id, query):
        return msgspec.convert(row._asdict(), PastEvent)
    return None
