"""A wallet's part of the suspense account, item by item."""

from app.ledger.accounts import SUSPENSE
from app.ledger.events import Event

# Every write reads all of a wallet's items, so further ones are added up in one with no id.
MAX_ITEMS = 500

# Each item is an external id and its centavos, with a credit positive. The oldest comes first.
Suspense = list[tuple[str, int]]


def suspense_after(suspense: Suspense | None, event: Event, clears_oldest: bool) -> Suspense | None:
    items = dict(suspense or ())
    credit = -event.leg_amounts[event.leg_accounts.index(SUSPENSE)]
    if clears_oldest and not event.original_external_id:
        # It names no item, so it clears the oldest that it can.
        for name, amount in items.items():
            if amount * credit < 0:
                cleared = amount if abs(amount) < abs(credit) else -credit
                items[name] -= cleared
                credit += cleared
    name = event.purchase if event.purchase in items or len(items) < MAX_ITEMS else ""
    items[name] = items.get(name, 0) + credit
    return [item for item in items.items() if item[1]] or None
