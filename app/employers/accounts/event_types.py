from app.ledger.event_types import EventType

EVENT_TYPES = [
    EventType("employer_opened"),
    EventType("employer_renamed"),
    EventType("deposit", reversible=True),
    EventType("withdrawal", reversible=True),
    EventType("reference_claimed"),
]
