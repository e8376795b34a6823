"""A wallet's state: the projection of its events."""

from datetime import datetime
from enum import StrEnum
from uuid import UUID

import msgspec

from app.ledger import accounts
from app.ledger.events import NO_HASH, Event
from app.ledger.ids import transaction_id


class Kind(StrEnum):
    EMPLOYER = "employer"
    EMPLOYEE = "employee"
    # Keeps the messages for a card that nobody had registered.
    STRAY_CARD = "stray_card"

    @property
    def thing(self) -> str:
        return "employer" if self == Kind.EMPLOYER else "wallet"


class CardStatus(StrEnum):
    ACTIVE = "active"
    BLOCKED = "blocked"
    CANCELLED = "cancelled"


class Wallet(msgspec.Struct, kw_only=True):
    wallet_id: UUID
    kind: Kind
    updated_at: datetime
    employer_id: UUID | None = None
    name: str | None = None
    version: int = 0
    # The version that the database has, and that a commit must still find there.
    stored_version: int = 0
    balances: dict[str, int] = {}
    cards: dict[UUID, CardStatus] = {}
    last_hash: str = NO_HASH

    def balance(self, account: str) -> int:
        return accounts.balance_of(self.balances, account)

    def pay_in(self, pocket: str, amount: int, *, source: str) -> accounts.Legs:
        """The legs that credit a pocket: its debt is repaid first."""
        repaid = min(amount, self.balance(accounts.owed(pocket)))
        legs = accounts.move({}, repaid, debit=source, credit=accounts.owed(pocket))
        return accounts.move(legs, amount - repaid, debit=source, credit=accounts.available(pocket))

    @property
    def next_transaction_id(self) -> str:
        return transaction_id(self.wallet_id, self.version + 1)

    def apply(self, event: Event) -> None:
        """Seals the event onto the chain and moves the state past it."""
        self.last_hash = event.seal(self.last_hash)
        self.version = event.sequence
        self.updated_at = event.created_at
        self.balances = event.balances
        if details := event.details:
            if event.card_ref and "card_status" in details:
                self.cards[event.card_ref] = details["card_status"]
            self.name = details.get("name", self.name)
