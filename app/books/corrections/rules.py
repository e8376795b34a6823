"""An admin's corrections. Each is a new event, with an actor and a reason."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime

import msgspec

from app.books.corrections.schemas import Adjustment
from app.cards.purchases.booking import Booking
from app.cards.purchases.follow_ups import strike_out
from app.cards.purchases.rows import UNDONE, Rows
from app.cards.purchases.standing import WHOLE
from app.ledger import accounts
from app.ledger.accounts import PREFUNDED, SUSPENSE, available, pocket_of
from app.ledger.commands import DONE, Command, Decision, PositionKey, posted
from app.ledger.event_types import type_named
from app.ledger.events import Fact, PastEvent
from app.ledger.positions import with_position
from app.ledger.program import Program
from app.ledger.requests import FindRow
from app.ledger.wallet import Kind, Wallet
from app.platform.answers import Answer
from app.platform.ids import transaction_id
from app.platform.problems import RefusedError, archived, bad_field, not_found


def insufficient_funds() -> RefusedError:
    return RefusedError(422, "insufficient_funds", "It would take a balance below zero.")


def already_reversed() -> RefusedError:
    return RefusedError(409, "already_reversed", "Nothing is left of this transaction to reverse.")


def not_reversible() -> RefusedError:
    return RefusedError(
        409, "not_reversible", "This transaction can't be reversed. Make an adjustment instead."
    )


class Undone(msgspec.Struct):
    """The position that marks a transaction as reversed, unless it is a card message."""

    undone: list[int]


def _post(wallet: Wallet, fact: Fact, legs: Mapping[str, int]) -> Decision:
    """A credit to a pocket repays its debt first. A debit never creates debt: it is refused."""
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

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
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
        items, named = dict(wallet.suspense or ()), self.adjustment.original_external_id
        could_clear = any(amount * legs.get(SUSPENSE, 0) > 0 for amount in items.values())
        if named and named not in items and could_clear:
            # Otherwise the oldest item would be cleared, and the intended one could be paid out
            # again.
            raise bad_field("original_external_id", "is not an item of this wallet in /v1/suspense")
        fact = Fact(
            type="adjustment",
            amount=sum(amount for amount in legs.values() if amount > 0),
            reason=self.adjustment.reason,
            original_external_id=self.adjustment.original_external_id,
        )
        return _post(wallet, fact, legs)


class Undo(Command, kw_only=True):
    kind: Kind | None = None
    original: PastEvent
    reason: str

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        original, event_type = self.original, type_named(self.original.type)
        if not event_type.reversible or not original.legs:
            raise not_reversible()
        fact = Fact(
            type="reversal",
            amount=original.amount,
            reason=self.reason,
            card_ref=original.card_ref,
            original_external_id=original.name,
            mcc=original.mcc,
            merchant_id=original.merchant_id,
            details={"reverses": transaction_id(wallet.wallet_id, original.sequence)},
        )
        if scope := event_type.message_scope:
            rows = Rows(find, events={original.sequence: original})
            return self._strike_out(Booking(rows, wallet, program, now), scope, fact)

        key = PositionKey(UNDONE, str(original.sequence))
        if find(*key):
            raise already_reversed()
        decision = _post(wallet, fact, {name: -amount for name, amount in original.legs.items()})
        if decision.fact is not fact:
            return decision
        # A reversed credit is in transit again, until the employer's wallet takes it back.
        due_at = now if original.type == "funding" else None
        return with_position(decision.answer, fact, key, Undone([original.sequence]), due_at)

    def _strike_out(self, booking: Booking, scope: str, fact: Fact) -> Decision:
        original, wallet = self.original, booking.wallet
        name = (original.details or {}).get("row") or original.external_id or ""
        message, _ = booking.rows.message(scope, name)
        if message.struck_out:
            raise already_reversed()
        strike_out(booking, scope, name, WHOLE, by_admin=True)
        if not any(booking.legs.values()):
            # Nothing would move: other messages have returned all the money, or still justify it.
            has_money = booking.name and booking.purchase.pockets
            raise not_reversible() if has_money else already_reversed()
        # If an adjustment has moved the refund out of suspense, it would be given back twice.
        is_refund = message.is_refund and wallet.kind == Kind.EMPLOYEE
        if is_refund and booking.legs[SUSPENSE] > wallet.waiting(original.name):
            raise not_reversible()
        return booking.decision(posted(wallet), fact, fact.details)


class UndoArchived(Command, kw_only=True):
    """Refuses to reverse an archived event. A repeated request still gets its first answer."""

    kind: Kind | None = None

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        raise archived()


class TakeBackFunding(Command, kw_only=True):
    kind: Kind = Kind.EMPLOYER
    account: str
    amount: int

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        legs = accounts.move({}, self.amount, debit=self.account, credit=PREFUNDED)
        return Decision(DONE, Fact(type="funding_returned", amount=self.amount, legs=legs))


class NoteReturn(Command, kw_only=True):
    kind: Kind = Kind.EMPLOYEE
    sequence: int

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        fact = Fact(
            type="funding_returned",
            details={"reverses": transaction_id(wallet.wallet_id, self.sequence)},
        )
        return with_position(DONE, fact, self.position_key, Undone([self.sequence]))
