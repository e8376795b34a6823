from app.ledger.event_types import EventType

EVENT_TYPES = [
    EventType("settlement_run"),
    EventType("settlement"),
    EventType("settlement_completed"),
]
