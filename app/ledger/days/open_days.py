"""Which business days are not closed yet."""

from datetime import date

from sqlalchemy import func, select

from app.ledger.calendar import DAY
from app.ledger.days.cutoff import earlier_clock_time
from app.ledger.days.totals import LONG_SECONDS, last_closed
from app.ledger.services import Services
from app.ledger.tables import events


async def today(services: Services) -> date:
    return services.database.calendar.day_of(await earlier_clock_time(services.database))


async def first_open_day(services: Services) -> date:
    database = services.database
    if closed := await last_closed(database):
        day: date = closed.day + DAY
        return day
    day = await today(services)
    oldest = select(func.min(events.created_at)).where(
        events.created_at < database.calendar.start(day)
    )
    [(first,)] = await database.run(oldest, LONG_SECONDS)
    return database.calendar.day_of(first) if first else day
