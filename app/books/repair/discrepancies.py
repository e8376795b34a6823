"""What a check finds, and how it can be fixed."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from uuid import UUID

from app.ledger.commands import Command
from app.ledger.services import Services

Fix = Callable[[Services], Awaitable[object]]


@dataclass(frozen=True)
class Discrepancy:
    """One side of a transfer, whose other side is not in the ledger."""

    kind: str
    wallet_id: UUID | None
    # `finding` says what is wrong. `remedy` says what the fix does, and what people must still do.
    finding: str
    remedy: str
    # It must be safe to repeat. It is None if only a person can fix this.
    fix: Fix | None = field(compare=False)
    # True if an ordinary crash can cause this and no money is misplaced. `verify` then still
    # passes.
    harmless: bool = False


def submitting(command: Command) -> Fix:
    return lambda services: services.ledger.submit(command)
