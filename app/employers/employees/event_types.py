from app.ledger.event_types import EventType

EVENT_TYPES = [EventType("wallet_opened")]
