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
    # What is wrong, and then what the repair does and leaves to people.
    finding: str
    remedy: str
    # None if no repair can. It must be safe to repeat.
    fix: Fix | None = field(compare=False)
    # If a crash can leave the same, and no money is astray, `verify` passes with it.
    harmless: bool = False


def submitting(command: Command) -> Fix:
    return lambda services: services.ledger.submit(command)
