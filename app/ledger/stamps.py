"""The time that a command is decided at, and the `created_at` that its event is stamped with.

The two differ only after some clock was wrong. A stamp never goes back within a wallet, and is
never before the seal. Rules use the clock, so that a stamp in the future does not shift limits
or holds.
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
            # The node's clock is behind, or the seal moved too early. Our clock tells which.
            self.now = max(self.now, min(sealed_before, datetime.now(UTC))).astimezone(UTC)
        self._earliest_stamp = max(self.now, sealed_before).astimezone(UTC)
        self._near = self.now + CLOCK_BOUND

    def read(self, last_stamp: datetime, not_before: datetime | None) -> tuple[datetime, datetime]:
        """Returns the time to decide at, and the event's stamp."""
        stamp = self._earliest_stamp
        if last_stamp > stamp:
            stamp = last_stamp.astimezone(UTC)
        # A time that is further ahead is wrong, and must not spread to other wallets.
        if not_before and stamp < not_before <= self._near:
            stamp = not_before.astimezone(UTC)
        return stamp if stamp <= self._near else self.now, stamp
