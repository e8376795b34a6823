"""What a row of `requests` keeps about a card message, and about the purchase that has its id."""

from datetime import datetime
from operator import itemgetter

import msgspec

from app.cards.purchases.standing import Standing, StoredMessage

# The scope of authorizations, whose rows also keep the purchases.
PURCHASE = "authorization"
# In `Purchase.returned`, for a refund that came first and so was never taken from a pocket.
NO_POCKET = ""

# Amounts in the order that they were added, each under a name. They are taken off from the end.
Stack = list[tuple[str, int]]
_amount = itemgetter(1)


class Purchase(msgspec.Struct, omit_defaults=True):
    """What its messages say, and where its money is."""

    standing: Standing
    # What each pocket has given. What was paid comes before what is held.
    pockets: Stack = []
    held: int = 0
    # What each merchant was paid, before refunds.
    merchants: Stack = []
    # The pockets that refunds went to.
    returned: Stack = []
    # By pocket, what went to suspense, since it was more than the pocket may get back.
    diverted: dict[str, int] = {}
    # Chargebacks that came before any message named the merchant.
    unmatched: int = 0
    # The business days whose limits it counts against.
    days: Stack = []
    # Picks the pockets when a reversal has to take money again.
    mcc: str | None = None
    expires_at: datetime | None = None
    # The sequences of the events that an admin reversed before schema 0003.
    undone: list[int] = []

    @property
    def merchant_id(self) -> str | None:
        """The merchant that was paid last, or else the one that was named first."""
        return self.merchants[-1][0] if self.merchants else None


class Position(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    # Who sent this id, as `sender_of` writes it. If empty, the row matches any sender.
    sender: str = ""
    message: StoredMessage | None = None
    purchase: Purchase | None = None
    # Reversals that wait for this message, and those that wait for any message with its id.
    early: int = 0
    early_any: int = 0

    @property
    def due_at(self) -> datetime | None:
        return self.purchase.expires_at if self.purchase and self.purchase.held else None


def stack_total(stack: Stack) -> int:
    return sum(map(_amount, stack)) if stack else 0


def push(stack: Stack, name: str, amount: int) -> None:
    if stack and stack[-1][0] == name:
        amount += stack.pop()[1]
    stack.append((name, amount))


def pop(stack: Stack, amount: int) -> Stack:
    """Takes `amount` off the end, and returns those parts, the last one first."""
    parts = []
    while amount:
        name, had = stack.pop()
        if had > amount:
            stack.append((name, had - amount))
        parts.append((name, min(had, amount)))
        amount -= parts[-1][1]
    return parts
