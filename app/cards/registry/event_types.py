import msgspec

from app.ledger.event_types import EventType
from app.ledger.events import Event
from app.ledger.wallet import Restriction, Wallet


def _set_card(wallet: Wallet, event: Event) -> None:
    if event.card_ref and event.details:
        restriction = msgspec.convert(event.details, Restriction)
        is_plain = restriction == Restriction()
        wallet.cards[event.card_ref] = event.details["card_status"] if is_plain else restriction


EVENT_TYPES = [
    EventType("card_registered", apply=_set_card),
    EventType("card_status_changed", apply=_set_card),
    EventType("card_labelled"),
]
