"""Closes business days, in order. A day is stored whole or not at all, and then never changes."""

from datetime import date

import msgspec
import structlog
from sqlalchemy import func, insert, select, text

from app.books.closing.digest import measure_day
from app.books.closing.proofs import find_faults
from app.ledger.calendar import DAY
from app.ledger.days.cutoff import PATIENCE_SECONDS, BooksError, seal_history
from app.ledger.days.open_days import first_open_day, today
from app.ledger.days.tables import closed_days
from app.ledger.days.totals import LONG_SECONDS
from app.ledger.services import Services
from app.ledger.tables import events
from app.merchants.settlement.service import settle_due, settle_if_overdue

SHOWN_FAULTS = 10
CLOSE_LOCK = 0xB0152

_STORE_TOTALS = text("""
    WITH stored AS (
        INSERT INTO day_totals (day, account, type, debits, credits)
        SELECT :day, total ->> 0, total ->> 1, (total ->> 2)::bigint, (total ->> 3)::bigint
        FROM jsonb_array_elements(CAST(:totals AS jsonb)) AS total
        RETURNING *
    )
    INSERT INTO closed_totals AS earlier (account, type, debits, credits)
    SELECT account, type, debits, credits FROM stored
    ON CONFLICT (account, type) DO UPDATE
    SET debits = earlier.debits + excluded.debits, credits = earlier.credits + excluded.credits
""")

log = structlog.get_logger()


class ClosedDay(msgspec.Struct):
    day: date
    events: int
    digest: str


async def close_day(
    services: Services, day: date, wait_seconds: float = PATIENCE_SECONDS
) -> ClosedDay:
    """`day` must have ended, and be the first open day or one that another process just closed."""
    database, calendar = services.database, services.database.calendar
    start, end = calendar.start(day), calendar.end(day)
    await seal_history(services, end, wait_seconds)
    # A settlement that a crash interrupted has events whose payouts are not stored yet.
    while await settle_due(services):
        pass
    async with database.transaction(LONG_SECONDS) as connection:
        await connection.execute(select(func.pg_advisory_xact_lock(CLOSE_LOCK)))
        near = select(closed_days).where(closed_days.c.day >= day - DAY)
        known = {row.day: row for row in await connection.execute(near)}
        if day in known:
            return ClosedDay(day, known[day].events, known[day].digest)
        if known and day - DAY not in known:
            raise BooksError(f"{day} comes before the first closed day.")
        # A slow clock may have stamped an older event since the first day was chosen.
        older = select(events.created_at).where(events.created_at < start).limit(1)
        if not known and await connection.scalar(older):
            raise BooksError(f"A day before {day} has events, and must be closed first.")
        facts = await measure_day(connection, calendar, day)
        totals = msgspec.json.encode(facts.totals).decode()
        await connection.execute(_STORE_TOTALS, {"day": day, "totals": totals})
        if faults := await find_faults(connection, facts, start, end):
            raise BooksError(f"{day} is not closed. {' '.join(faults[:SHOWN_FAULTS])}")
        digest = facts.digest(known[day - DAY].digest if known else "")
        await connection.execute(
            insert(closed_days).values(
                day=day, ends_at=end, events=facts.events, chains=facts.chains, digest=digest
            )
        )
    return ClosedDay(day, facts.events, digest)


async def close_ended_day(services: Services) -> bool:
    """The worker's job. A day that fails its proofs is retried at the job's usual interval."""
    day = await first_open_day(services)
    if day >= await today(services):
        return await settle_if_overdue(services)
    try:
        closed = await close_day(services, day)
    except BooksError as error:
        log.error("day_not_closed", day=str(day), error=str(error))
        return False
    log.info("day_closed", day=str(day), events=closed.events, digest=closed.digest)
    return True
