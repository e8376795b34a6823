"""The events that a repair adds. Each is safe to repeat."""

from datetime import datetime
from typing import Any
from uuid import UUID

import msgspec

from app.books.corrections.rules import Undone
from app.employers.funding.rules import LostOrderPayment
from app.ledger import accounts
from app.ledger.accounts import PREFUNDED
from app.ledger.commands import DONE, Command, Decision, Origin, PositionKey
from app.ledger.events import Fact, PastEvent
from app.ledger.positions import with_position
from app.ledger.program import Program
from app.ledger.requests import FindRow
from app.ledger.wallet import Kind, Wallet
from app.merchants.settlement.rules import PAID, Paid, payout_legs
from app.platform.answers import Answer
from app.platform.ids import transaction_id

REPAIR = Origin(actor="bolso", correlation_id="repair")
# The type of the events that only a repair makes, and the scope of their rows in `requests`.
RECOVERY = "recovery"


class PayForLostOrder(Command, kw_only=True):
    """Sets a lost order's LostOrderPayment to `amount`, which is 0 once it is placed again."""

    kind: Kind = Kind.EMPLOYER
    opens: bool = True
    order_id: UUID
    amount: int

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        stored = self.stored_position(find)
        old = LostOrderPayment.of(stored)
        charged = min(self.amount, old.charged + wallet.balance(PREFUNDED))
        new = LostOrderPayment(charged, self.amount - charged)
        if new == old:
            return Decision(DONE)
        legs = old.legs_to(new, self.order_id)
        moved = sum(amount for amount in legs.values() if amount > 0)
        fact = Fact(type=RECOVERY, reason="order_lost", amount=moved, legs=legs)
        return with_position(DONE, fact, self.position_key, new)


class ReverseAgain(Command, kw_only=True):
    """Repeats a lost reversal. The employer has the money back, so any shortfall becomes debt."""

    kind: Kind = Kind.EMPLOYEE
    credit: PastEvent

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        stored = self.stored_position(find)
        if stored:
            return Decision(DONE)
        credit = self.credit
        legs = {name: -leg for name, leg in credit.legs.items() if not accounts.pocket_of(name)}
        if pocket := next(filter(None, map(accounts.pocket_of, credit.legs)), None):
            legs |= wallet.debit(pocket, credit.amount or 0)
        fact = Fact(
            type="reversal",
            amount=credit.amount,
            reason="reversal_lost",
            original_external_id=credit.name,
            legs=legs,
            details={"reverses": transaction_id(wallet.wallet_id, credit.sequence)},
        )
        return with_position(DONE, fact, self.position_key, Undone([credit.sequence]))


class SettleAgain(Command, kw_only=True):
    """Books a lost payout again with the same amounts, since the bank may have paid it."""

    kind: Kind = Kind.MERCHANT
    opens: bool = True
    position_key: PositionKey = PAID
    payout: dict[str, Any]
    until: datetime

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        stored = self.stored_position(find)
        paid = msgspec.json.decode(stored, type=Paid) if stored else Paid(0, self.until)
        payout, gross = self.payout, self.payout["gross"]
        terms = {name: payout[name] for name in ("settlement_id", "fee", "net", "pay_by")}
        fact = Fact(
            type="settlement",
            amount=gross,
            reason="settlement_lost",
            merchant_id=payout["merchant_id"],
            legs=payout_legs(payout["merchant_id"], gross, payout["fee"], payout["net"]),
            details=terms | {"first_booked_at": payout["created_at"]},
        )
        position = Paid(paid.gross + gross, max(paid.until, self.until))
        return with_position(
            Answer(201, msgspec.json.encode(payout).decode()), fact, PAID, position
        )


class NoteLoss(Command, kw_only=True):
    """Records a loss that only someone outside the ledger can fix."""

    kind: Kind | None = None
    reason: str
    amount: int | None = None

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        return Decision(DONE, Fact(type=RECOVERY, reason=self.reason, amount=self.amount))
