from app.ledger.event_types import EventType

EVENT_TYPES = [EventType("employer_opened"), EventType("deposit", reversible=True)]
