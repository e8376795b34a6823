"""Reports what waits in the outbox, and resends or skips parked events.

An event is parked when a sink has refused it too often. It then waits for an operator.
"""

from datetime import UTC, datetime
from uuid import UUID

import msgspec
from sqlalchemy import ColumnElement, func, literal_column, select

from app.events.errors import SinkError
from app.events.subscriptions import IS_RUNNING, REGISTERED, find_sink
from app.events.tables import outbox, relays
from app.ledger.database import Database
from app.platform.ids import parse_transaction_id, transaction_id

SCAN_SECONDS = 120

_IS_PARKED: ColumnElement[bool] = outbox.c.retry_at == literal_column("'infinity'")


class SinkStatus(msgspec.Struct):
    name: str
    kind: str
    target: str
    relays: int
    waiting: int
    oldest_seconds: float
    parked: int
    trouble: str | None


class Parked(msgspec.Struct):
    sink: str
    id: str
    created_at: datetime
    attempts: int
    refusal: str


async def status(database: Database) -> list[SinkStatus]:
    counts = select(
        outbox.c.sink,
        func.count().label("waiting"),
        func.count().filter(_IS_PARKED).label("parked"),
        func.min(outbox.c.created_at).label("oldest"),
    )
    backlogs = await database.run(counts.group_by(outbox.c.sink), SCAN_SECONDS)
    running = await database.run(select(relays).where(IS_RUNNING))
    now, found = datetime.now(UTC), []
    for sink in await database.run(REGISTERED):
        own = [row for row in backlogs if row.sink in (0, sink.sink)]
        troubles = [relay.trouble for relay in running if relay.sink == sink.sink]
        oldest = min((row.oldest for row in own), default=now)
        found.append(
            SinkStatus(
                name=sink.name,
                kind=sink.kind,
                target=sink.target,
                relays=len(troubles),
                waiting=sum(row.waiting for row in own),
                oldest_seconds=round(max(0, (now - oldest).total_seconds()), 1),
                parked=sum(row.parked for row in own),
                trouble=next(filter(None, troubles), None) if troubles else "no relay is running",
            )
        )
    return found


async def parked(database: Database, name: str | None, limit: int) -> list[Parked]:
    """Lists parked events, oldest first."""
    sinks = [await find_sink(database, name)] if name else await database.run(REGISTERED)
    names = {sink.sink: sink.name for sink in sinks}
    query = (
        select(*(column for column in outbox.c if column is not outbox.c.retry_at))
        .where(outbox.c.sink.in_(names), _IS_PARKED)
        .order_by(outbox.c.created_at)
        .limit(limit)
    )
    return [
        Parked(
            names[row.sink],
            transaction_id(row.wallet_id, row.sequence),
            row.created_at.astimezone(UTC),
            row.attempts,
            row.refusal,
        )
        for row in await database.run(query, SCAN_SECONDS)
    ]


async def resend(database: Database, name: str, event_id: str | None) -> int:
    """Has the relay try a parked event again. With no id, all of the sink's parked events."""
    key = _key_of(event_id) if event_id is not None else (None, None)
    sink = await find_sink(database, name)
    [(count,)] = await database.run(select(func.resend_parked(sink.sink, *key)), SCAN_SECONDS)
    if event_id and not count:
        raise _not_parked(name)
    return int(count)


async def skip(database: Database, name: str, event_id: str) -> None:
    key, sink = _key_of(event_id), await find_sink(database, name)
    [(skipped,)] = await database.run(select(func.skip_parked(sink.sink, *key)))
    if not skipped:
        raise _not_parked(name)


def _key_of(event_id: str) -> tuple[UUID, int]:
    if key := parse_transaction_id(event_id):
        return key
    raise SinkError("That is not the id of an event. `bolso events parked` lists them.")


def _not_parked(name: str) -> SinkError:
    return SinkError(f"That event is not parked for {name}. See `bolso events parked`.")
