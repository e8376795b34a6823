from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

DAY = timedelta(days=1)


class Calendar(NamedTuple):
    """The ledger's business days."""

    zone: ZoneInfo

    def day_of(self, instant: datetime) -> date:
        return instant.astimezone(self.zone).date()

    def start(self, day: date) -> datetime:
        return datetime.combine(day, time(), self.zone).astimezone(UTC)

    def end(self, day: date) -> datetime:
        return self.start(day + DAY)

    def month_of(self, instant: datetime) -> date:
        return self.day_of(instant).replace(day=1)


def next_month(month: date) -> date:
    return (month + 31 * DAY).replace(day=1)
