"""A position is what a wallet remembers about one thing, such as a purchase or a payout total."""

from datetime import datetime

import msgspec

from app.ledger.commands import Decision, NewPosition, PositionKey
from app.ledger.events import Fact
from app.platform.answers import Answer


def with_position(
    answer: Answer,
    fact: Fact,
    subject: PositionKey | None,
    position: msgspec.Struct,
    due_at: datetime | None = None,
) -> Decision:
    """Stores a position, and notes it in the event, from which it can then be rebuilt."""
    assert subject
    noted = {"subject": subject, "position": position} | ({"due_at": due_at} if due_at else {})
    fact.details = (fact.details or {}) | msgspec.to_builtins(noted)
    kept = NewPosition(*subject, msgspec.json.encode(position), due_at)
    return Decision(answer, fact, positions=[kept])
