"""What the relay hands to a sink, and what it learns from it."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from app.events.envelope import CloudEvent
from app.ledger.events import Event


class Failure(NamedTuple):
    # For operators. It holds neither a secret nor the consumer's own text.
    reason: str
    # Whether this event may be to blame. If not, it was out of reach or too busy.
    refused: bool
    # Never the event's fault, even while other events are taken, so it is never parked.
    transient: bool = False


@dataclass(slots=True)
class EventGroup:
    """Consecutive events of one wallet, and how far the sink got with them."""

    events: list[Event]
    messages: list[CloudEvent]
    delivered: int = 0
    # Of the first message that was not taken.
    failure: Failure | None = None


class Sink(Protocol):
    name: str
    kind: str
    # Where it sends to, with no secret.
    target: str
    # The most events in one call of `deliver`.
    batch_size: int
    # False if a wallet's newest event makes the earlier ones needless.
    wants_every_event: bool

    async def deliver(self, groups: list[EventGroup]) -> None:
        """Fills in each parcel's outcome. No event may arrive unless the one before it has."""
