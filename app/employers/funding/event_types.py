from app.ledger.event_types import EventType

EVENT_TYPES = [
    EventType("funding_order"),
    EventType("funding", filters_statement=True, reversible=True),
]
