"""Which time a command is decided at, and which its event is stamped with.

The two differ only after some clock was wrong. A stamp never goes back within a wallet, and never
falls behind the seal. Rules go by the clock, so that limits and holds don't wait for such a stamp.
"""

from datetime import UTC, datetime, timedelta

# A commit refuses an event that was decided further than this from its node's clock.
CLOCK_BOUND = timedelta(seconds=5)
EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)
# In the details of an event that is stamped later than it was decided.
DECIDED_AT = "decided_at"


class Clock:
    """For one batch. Closed days and settlements cover the time before `sealed_before`."""

    def __init__(self, node_time: datetime, sealed_before: datetime) -> None:
        self.now = node_time.astimezone(UTC)
        if self.now < sealed_before:
            # The node is behind, or the seal came early. This machine's clock tells which.
            self.now = max(self.now, min(sealed_before, datetime.now(UTC))).astimezone(UTC)
        self._earliest_stamp = max(self.now, sealed_before).astimezone(UTC)
        self._near = self.now + CLOCK_BOUND

    def read(self, last_stamp: datetime, not_before: datetime | None) -> tuple[datetime, datetime]:
        """The time to decide at, and the stamp."""
        stamp = self._earliest_stamp
        if last_stamp > stamp:
            stamp = last_stamp.astimezone(UTC)
        # A cause from further ahead would pass its wrong time on to every wallet that it reaches.
        if not_before and stamp < not_before <= self._near:
            stamp = not_before.astimezone(UTC)
        return stamp if stamp <= self._near else self.now, stamp
