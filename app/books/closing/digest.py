"""What a closed day stores about its events. Each day's digest covers the one before."""

from datetime import date
from hashlib import sha256
from typing import NamedTuple

import msgspec
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from app.ledger.calendar import Calendar
from app.ledger.days.totals import Total, totals_within

# The hash of a wallet's last event of the day covers all of its earlier events. The hashes come in
# up to 256 rows, grouped by the first byte of the wallet's id.
_LAST_EVENTS = text("""
    SELECT sum(events) AS events, string_agg(last, '' ORDER BY last) AS lasts
    FROM (
        SELECT count(*) AS events,
            uuid_send(wallet_id) || (max(ARRAY[int8send(sequence) || hash]))[1] AS last
        FROM ledger_events WHERE created_at >= :start AND created_at < :end
        GROUP BY wallet_id
    ) AS wallets
    GROUP BY get_byte(last, 0) ORDER BY get_byte(last, 0)
""")


class DayFacts(NamedTuple):
    day: date
    events: int
    chains: str
    totals: list[Total]

    def digest(self, previous: str) -> str:
        return sha256(msgspec.json.encode([previous, *self])).hexdigest()


async def measure_day(connection: AsyncConnection, calendar: Calendar, day: date) -> DayFacts:
    start, end = calendar.start(day), calendar.end(day)
    events, chains = 0, sha256()
    async for part in await connection.stream(_LAST_EVENTS, {"start": start, "end": end}):
        events += int(part.events)
        chains.update(part.lasts)
    totals = await connection.execute(totals_within(start, end)) if events else ()
    return DayFacts(day, events, chains.hexdigest(), sorted(map(Total.of, totals)))
