"""A wallet's state: the projection of its events."""

from datetime import datetime
from enum import StrEnum
from uuid import UUID

import msgspec

from app.ledger import accounts
from app.ledger.event_types import type_named
from app.ledger.events import NO_HASH, Event
from app.ledger.program import Program
from app.ledger.spending import Spending
from app.ledger.suspense import Suspense, suspense_after
from app.platform.ids import transaction_id


class Kind(StrEnum):
    EMPLOYER = "employer"
    EMPLOYEE = "employee"
    # Keeps the messages for a card that nobody had registered.
    STRAY_CARD = "stray_card"
    MERCHANT = "merchant"
    # The one wallet that keeps what concerns the whole ledger.
    BOOKS = "books"

    @property
    def thing(self) -> str:
        return "employer" if self == Kind.EMPLOYER else "wallet"


BOOKS_WALLET = UUID("a75c433a-b2ae-8daf-8b03-2d38bf64e02f")


class CardStatus(StrEnum):
    ACTIVE = "active"
    BLOCKED = "blocked"
    CANCELLED = "cancelled"


class Restriction(msgspec.Struct, frozen=True, omit_defaults=True):
    """Why a card that is not cancelled can't be used."""

    # The highest role that has blocked it.
    blocked_by: str | None = None
    # Whether it still waits for the cardholder or an admin to activate it.
    inactive: bool = False


CardState = CardStatus | Restriction


class Wallet(msgspec.Struct, kw_only=True):
    wallet_id: UUID
    kind: Kind
    updated_at: datetime
    employer_id: UUID | None = None
    name: str | None = None
    version: int = 0
    # The version that was loaded. A commit succeeds only if the database still has it.
    stored_version: int = 0
    balances: dict[str, int] = {}
    cards: dict[UUID, CardState] = {}
    last_hash: str = NO_HASH
    spending: Spending = msgspec.field(default_factory=Spending)
    suspense: Suspense | None = None

    def balance(self, account: str) -> int:
        return accounts.balance_of(self.balances, account)

    def waiting(self, purchase: str) -> int:
        """The centavos that wait in suspense for this purchase."""
        return max(0, dict(self.suspense or ()).get(purchase, 0))

    def debit(self, pocket: str, amount: int) -> accounts.Legs:
        """The legs that take `amount` from a pocket, or give it back if it is negative.

        What the pocket lacks becomes debt, and a credit repays debt first.
        """
        available, owed = accounts.available(pocket), accounts.owed(pocket)
        if amount > 0:
            debt = max(0, amount - self.balance(available))
        else:
            debt = max(amount, -self.balance(owed))
        return {available: amount - debt, owed: debt}

    @property
    def next_transaction_id(self) -> str:
        return transaction_id(self.wallet_id, self.version + 1)

    def apply(self, event: Event, program: Program) -> None:
        """Adds the event to the wallet's hash chain, and updates the wallet's state with it."""
        # This comes first, so that an undeclared type leaves the wallet as it was.
        event_type = type_named(event.type)
        self.last_hash = event.chain_to(self.last_hash)
        self.version = event.sequence
        self.updated_at = event.created_at
        self.balances = event.balances
        in_suspense = accounts.SUSPENSE in event.leg_accounts
        # What an admin clears from suspense into a pocket is a refund too.
        if event.card_ref or event_type.counts_as_spending or in_suspense:
            self.spending.count(event, program, event_type.implies_spending)
        if in_suspense:
            self.suspense = suspense_after(self.suspense, event, event_type.clears_oldest_suspense)
        if event.details:
            self.name = event.details.get("name", self.name)
        if event_type.apply:
            event_type.apply(self, event)
