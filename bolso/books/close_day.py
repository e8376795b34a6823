"""`bolso close-day`: closes the business days that have ended."""

from datetime import date

from app.books.closing import service as closing
from app.ledger.calendar import DAY
from app.ledger.days import open_days
from app.ledger.days.cutoff import BooksError
from app.ledger.days.totals import last_closed
from app.ledger.services import Services
from bolso.books.services import with_services
from bolso.reporting import progress, report


def run(last: date | None, wait_seconds: float, as_json: bool) -> None:
    async def close(services: Services) -> list[closing.ClosedDay]:
        today, first = await open_days.today(services), await open_days.first_open_day(services)
        if last and last >= today:
            raise BooksError(f"{last} has not ended. Today is {today} in the ledger's time zone.")
        count, closed = ((last or today - DAY) - first).days + 1, []
        with progress() as show:
            for number in range(count):
                show("Closing days", number, count)
                closed.append(await closing.close_day(services, first + number * DAY, wait_seconds))
        wanted = services.database.calendar.end(last) if last else None
        if not closed and (known := await last_closed(services.database, wanted)):
            closed.append(closing.ClosedDay(known.day, known.events, known.digest))
        return closed

    def show(days: list[closing.ClosedDay]) -> None:
        for day in days:
            print(f"{day.day} is closed, with {day.events:,} events. Digest: {day.digest}")
        if not days:
            print("There is nothing to close: no day with events has ended by then.")

    report(with_services(close), as_json, show)
