"""What all card messages share as commands: whose ids they are, and which wallet takes them."""

from datetime import datetime
from typing import Any, ClassVar, Self
from uuid import UUID

from app.cards.ids import CARD
from app.cards.purchases.booking import Booking
from app.cards.purchases.position import PURCHASE
from app.cards.purchases.rows import Rows, id_of, name_for, sender_of
from app.cards.purchases.schemas import Message, Sale
from app.ledger.commands import Command, Decision, Origin, Request, fingerprint
from app.ledger.events import Fact, PastEvent
from app.ledger.program import Program
from app.ledger.requests import FindRow
from app.ledger.wallet import Kind, Wallet
from app.platform.answers import Answer


class NoLongerStrayError(Exception):
    """The card is registered now, so this new purchase is for its real wallet."""


class CardMessage(Command, kw_only=True):
    # Names its endpoint's external ids.
    scope: ClassVar[str]
    card_ref: UUID
    message: Any
    sender: str
    is_admin: bool
    # By sequence, those that a NeedsEventError asked for.
    events: dict[int, PastEvent | None] | None = None

    @classmethod
    def of(cls, message: Message, origin: Origin, is_admin: bool) -> Self:
        """Until its card's wallet is known, a message is addressed to the stray's."""
        card_ref = CARD.derive(message.card_token)
        return cls(
            wallet_id=card_ref,
            kind=Kind.STRAY_CARD,
            opens=True,
            origin=origin,
            request=Request(cls.scope, message.external_id, fingerprint(message)),
            more_keys=cls.usual_keys(message),
            card_ref=card_ref,
            message=message,
            sender=sender_of(origin.actor, card_ref),
            is_admin=is_admin,
        )

    @classmethod
    def usual_keys(cls, message: Any) -> tuple[tuple[str, str], ...]:
        """The rows that it mostly needs beside its own. Any other costs a second load."""
        names = {message.external_id, message.original_external_id or message.external_id}
        return tuple((PURCHASE, name) for name in names)

    def for_wallet(self, wallet_id: UUID) -> Self:
        self.wallet_id, self.kind, self.opens = wallet_id, Kind.EMPLOYEE, False
        return self

    def row_name(self, find: FindRow) -> str:
        return name_for(find, self.scope, self.message.external_id, self.sender, self.is_admin)

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        rows = Rows(find, self.sender, self.is_admin, self.events)
        decision = self.apply(Booking(rows, wallet, program, now), self.row_name(find))
        # A purchase that began while its card was unknown ends where it began.
        if (
            wallet.kind == Kind.STRAY_CARD
            and self.card_ref in wallet.cards
            and not rows.found_earlier_message
        ):
            raise NoLongerStrayError
        return decision

    def apply(self, booking: Booking, name: str) -> Decision:
        """`name` is that of the message's own row."""
        raise NotImplementedError

    def fact(self, event_type: str, booking: Booking) -> Fact:
        message = self.message
        fact = Fact(type=event_type, amount=message.amount, card_ref=self.card_ref)
        if message.original_external_id:
            # Whichever of its messages was named, the event names the purchase.
            fact.original_external_id = id_of(booking.name or message.original_external_id)
        if isinstance(message, Sale):
            fact.mcc, fact.merchant_id = message.mcc, message.merchant_id
            fact.merchant_name = message.merchant_name
        return fact

    def record(
        self, booking: Booking, name: str, answer: Answer, fact: Fact, details: dict[str, Any]
    ) -> Decision:
        """Also notes whose id this is, which even a decline must."""
        if not self.is_admin and not booking.rows.find(self.scope, name):
            booking.rows.change(self.scope, name)
        if name != self.message.external_id:
            details["row"] = name
        if fact.original_external_id != self.message.original_external_id:
            details["named"] = self.message.original_external_id
        return booking.decision(answer, fact, details)
