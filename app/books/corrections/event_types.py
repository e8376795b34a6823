from app.ledger.event_types import EventType

EVENT_TYPES = [
    EventType(
        "adjustment",
        clears_oldest_suspense=True,
        filters_statement=True,
        amount_includes_issuer=True,
        reversible=True,
    ),
    EventType("funding_returned"),
]
