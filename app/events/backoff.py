"""Tells a sink that is down from one that refuses an event, and says how long to wait."""

import random
from uuid import UUID

from app.events.sinks.interface import EventGroup, Failure

FIRST_WAIT_SECONDS = 0.25
LONGEST_EVENT_WAIT_SECONDS = 60.0
LONGEST_OUTAGE_WAIT_SECONDS = 5.0
# If a sink refuses the events of this many wallets in a row, it is treated as down.
WALLETS_FOR_OUTAGE = 10


def back_off(failures: int, longest: float) -> float:
    """Returns a wait that doubles with each failure. The jitter spreads the retries out."""
    return min(FIRST_WAIT_SECONDS * 2.0 ** min(failures - 1, 30), longest) * random.uniform(0.8, 1)


class OutageDetector:
    def __init__(self) -> None:
        self.outage: Failure | None = None
        self._failing: set[UUID] = set()

    def observe(self, groups: list[EventGroup]) -> Failure | None:
        """Returns the failure if this delivery shows that the sink is down.

        An outage does not count as an attempt of any event.
        """
        failed = {g.events[0].wallet_id: g.failure for g in groups if g.failure}
        if not failed or any(group.delivered for group in groups):
            self._failing.clear()
            self.outage = None
            return None
        if len(self._failing) < WALLETS_FOR_OUTAGE:
            self._failing.update(failed)
        mildest = min(failed.values(), key=lambda failure: failure.refused)
        is_down = not mildest.refused or len(self._failing) >= WALLETS_FOR_OUTAGE
        self.outage = mildest if is_down else None
        return self.outage
