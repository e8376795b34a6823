"""What the ledger knows about each type of event. It names none of them itself.

A feature declares its types as `EVENT_TYPES`, in an `event_types.py` in its own folder.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from app.ledger.events import Event

if TYPE_CHECKING:
    from app.ledger.wallet import Wallet


@dataclass(frozen=True, slots=True)
class EventType:
    """Stored events are replayed with these, so a released type's effect must never change."""

    name: str

    # How it changes a wallet, besides its legs.
    apply: Callable[["Wallet", Event], None] | None = None
    # An event of a card always counts toward the wallet's spending. This makes any other count.
    counts_as_spending: bool = False
    # With no details, the event stands for one purchase of its whole amount.
    implies_spending: bool = False
    # If it names no item in suspense, it clears the oldest ones.
    clears_oldest_suspense: bool = False

    # A statement lists every event that has legs. This lets a statement be filtered by the type.
    filters_statement: bool = False
    # With no card, its amount includes the issuer's legs, which a cardholder must not see.
    amount_includes_issuer: bool = False
    # Its reason is a code that a cardholder may see, and not a note from staff.
    reason_is_public: bool = False

    # Whether an admin may reverse it.
    reversible: bool = False
    # For a card message, the scope of its row in `requests`. A reversal strikes that row out.
    message_scope: str | None = None


@cache
def event_types() -> dict[str, EventType]:
    """Found by file name, so that every process has them all, whatever else it imports."""
    root = Path(__file__).parents[2]
    types: dict[str, EventType] = {}
    for path in sorted(root.glob("app/*/*/event_types.py")):
        module = import_module(".".join(path.relative_to(root).with_suffix("").parts))
        for declared in module.EVENT_TYPES:
            if types.setdefault(declared.name, declared) is not declared:
                raise ValueError(f"The event type {declared.name} is declared twice.")
    return types


def type_named(name: str) -> EventType:
    try:
        return event_types()[name]
    except KeyError:
        raise LookupError(f"No feature's event_types.py declares the type {name!r}.") from None
