"""An admin's corrections. Each is a new event, with an actor and a reason."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from uuid import UUID

import msgspec

from app.corrections.schemas import Adjustment
from app.ledger import accounts
from app.ledger.accounts import PREFUNDED, SUSPENSE, Legs, available, pocket_of
from app.ledger.commands import DONE, Answer, Command, Decision, Subject, posted
from app.ledger.events import Fact
from app.ledger.ids import transaction_id
from app.ledger.program import Program
from app.ledger.wallet import Kind, Wallet
from app.problems import RefusedError, bad_field, not_found
from app.purchases.booking import PURCHASE, Booking
from app.purchases.position import Position, encode_position

# The scope of the row that marks as reversed a transaction that belongs to no purchase.
UNDONE = "undone"

_OF_CARDS = ("purchase", "hold", "capture", "refund", "chargeback")
_REVERSIBLE = ("deposit", "funding", "adjustment", *_OF_CARDS)


def insufficient_funds() -> RefusedError:
    return RefusedError(422, "insufficient_funds", "It would take a balance below zero.")


def already_reversed() -> RefusedError:
    return RefusedError(409, "already_reversed", "Nothing is left of this transaction to reverse.")


def not_reversible() -> RefusedError:
    return RefusedError(
        409, "not_reversible", "This transaction can't be reversed. Make an adjustment instead."
    )


class Mistake(msgspec.Struct):
    """The event to reverse."""

    sequence: int
    type: str
    card_ref: UUID | None
    external_id: str | None
    original_external_id: str | None
    amount: int | None
    mcc: str | None
    merchant_id: str | None
    details: dict[str, Any] | None
    leg_accounts: list[str]
    leg_amounts: list[int]

    @property
    def legs(self) -> Legs:
        return dict(zip(self.leg_accounts, self.leg_amounts, strict=True))

    @property
    def name(self) -> str:
        return self.original_external_id or self.external_id or ""

    @property
    def subject(self) -> Subject:
        if self.card_ref and (self.original_external_id or self.type != "refund"):
            return Subject(PURCHASE, self.name)
        return Subject(UNDONE, str(self.sequence))


def _post(wallet: Wallet, fact: Fact, legs: Mapping[str, int]) -> Decision:
    """As with any credit, one to a pocket repays its debt first. A debit makes none."""
    settled: defaultdict[str, int] = defaultdict(int)
    for account, amount in legs.items():
        pocket = pocket_of(account)
        if pocket and account == available(pocket) and amount < 0:
            debt = accounts.owed(pocket)
            repaid = max(0, min(-amount, wallet.balance(debt) + legs.get(debt, 0)))
            settled[debt] -= repaid
            amount += repaid
        settled[account] += amount
    if min(accounts.after(wallet.balances, settled).values(), default=0) < 0:
        decline = Fact(type="decline", reason="insufficient_funds", amount=fact.amount)
        return Decision(Answer.refusing(insufficient_funds()), decline)
    fact.legs = settled
    return Decision(posted(wallet), fact)


class Adjust(Command, kw_only=True):
    kind: Kind | None = None
    adjustment: Adjustment

    def decide(self, wallet: Wallet, program: Program, now: datetime) -> Decision:
        if wallet.kind not in (Kind.EMPLOYEE, Kind.STRAY_CARD):
            raise not_found("wallet")
        pockets = program.pockets if wallet.kind == Kind.EMPLOYEE else ()
        legs: defaultdict[str, int] = defaultdict(int)
        for index, leg in enumerate(self.adjustment.legs):
            pocket = pocket_of(leg.account)
            if pocket and pocket not in pockets and not wallet.balance(leg.account):
                raise bad_field(f"legs.{index}.account", "this wallet has no such pocket")
            legs[leg.account] += leg.amount if leg.side == "debit" else -leg.amount
        if sum(legs.values()) or not any(legs.values()):
            raise bad_field("legs", "debits must equal credits, and move some money")
        fact = Fact(
            type="adjustment",
            amount=sum(amount for amount in legs.values() if amount > 0),
            reason=self.adjustment.reason,
            original_external_id=self.adjustment.original_external_id,
        )
        return _post(wallet, fact, legs)


class Undo(Command, kw_only=True):
    kind: Kind | None = None
    mistake: Mistake
    reason: str

    def decide_on(
        self, stored: msgspec.Raw | None, wallet: Wallet, program: Program, now: datetime
    ) -> Decision:
        mistake = self.mistake
        if mistake.type not in _REVERSIBLE or not mistake.legs:
            raise not_reversible()
        booking = Booking(stored, mistake.name, wallet, program, now)
        if mistake.sequence in booking.position.undone:
            raise already_reversed()
        booking.position.undone.append(mistake.sequence)
        details = {"reverses": transaction_id(wallet.wallet_id, mistake.sequence)}
        fact = Fact(
            type="reversal",
            amount=mistake.amount,
            reason=self.reason,
            card_ref=mistake.card_ref,
            original_external_id=mistake.name,
            mcc=mistake.mcc,
            merchant_id=mistake.merchant_id,
            details=details,
        )
        if mistake.subject.scope == PURCHASE:
            self._unsay(booking)
            if not any(booking.legs.values()):
                # Other messages have given it all back, or keep the money where it is.
                raise not_reversible() if booking.position.pockets else already_reversed()
            self._check_not_cleared(wallet, booking.legs)
            return booking.decision(posted(wallet), fact, details)

        legs = {name: -amount for name, amount in mistake.legs.items()}
        self._check_not_cleared(wallet, legs)
        decision = _post(wallet, fact, legs)
        if decision.fact is not fact:
            return decision
        # A credit's money is now in transit again, until the employer's wallet takes it back.
        due_at = now if mistake.type == "funding" else None
        return decision._replace(position=encode_position(booking.position), due_at=due_at)

    def _check_not_cleared(self, wallet: Wallet, legs: Legs) -> None:
        """A refund that has left suspense by an adjustment would be given back twice."""
        is_refund = self.mistake.type in ("refund", "chargeback") and wallet.kind == Kind.EMPLOYEE
        if is_refund and legs.get(SUSPENSE, 0) > wallet.waiting(self.mistake.name):
            raise not_reversible()

    def _unsay(self, booking: Booking) -> None:
        """Takes the message out of its purchase, whose other messages keep their effect."""
        mistake, position = self.mistake, booking.position
        amount = mistake.amount or 0
        if mistake.type in ("refund", "chargeback"):
            if position.barred:
                raise not_reversible()
            booking.refund(-amount, mistake.merchant_id)
            # From the pockets that it went to, or meal money would pay for free money.
            for account, leg in reversed(mistake.legs.items()):
                part = min(-leg, booking.needed - sum(drawn for _, drawn in booking.drawn))
                if (pocket := pocket_of(account)) and account != accounts.held(pocket) and part > 0:
                    booking.drawn.append((pocket, part))
        else:
            position.kept = position.returned
            added = (mistake.details or {}).get("added", amount)
            if mistake.type == "capture" and mistake.original_external_id:
                position.captured = max(0, position.captured - amount)
            elif mistake.type == "capture" and (mistake.details or {}).get("apart"):
                position.apart -= amount
            elif mistake.type == "capture":
                position.presented -= amount
            elif position.advised is None:
                position.authorized -= added
            else:
                position.advised = max(0, position.advised - added)
            if mistake.type == "purchase" and added > 0:
                # With it goes the part of the captures that only confirmed it.
                position.captured = max(0, position.captured - added)
        if booking.needed > sum(drawn for _, drawn in booking.drawn):
            raise not_reversible()
        # At the cost of the merchant that it paid, who may not be the one paid last.
        last_paid = position.merchant_id
        position.merchant_id = mistake.merchant_id or last_paid
        booking.book()
        position.merchant_id = last_paid


class TakeBackFunding(Command, kw_only=True):
    kind: Kind = Kind.EMPLOYER
    account: str
    amount: int

    def decide(self, wallet: Wallet, program: Program, now: datetime) -> Decision:
        legs = accounts.move({}, self.amount, debit=self.account, credit=PREFUNDED)
        return Decision(DONE, Fact(type="funding_returned", amount=self.amount, legs=legs))


class NoteReturn(Command, kw_only=True):
    kind: Kind = Kind.EMPLOYEE
    sequence: int

    def decide(self, wallet: Wallet, program: Program, now: datetime) -> Decision:
        fact = Fact(
            type="funding_returned",
            details={"reverses": transaction_id(wallet.wallet_id, self.sequence)},
        )
        return Decision(DONE, fact, position=encode_position(Position(undone=[self.sequence])))
