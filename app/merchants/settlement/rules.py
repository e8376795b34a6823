"""The rules of a settlement run, which pays all merchants up to a cut-off.

A merchant's wallet keeps the total that it was ever paid, and a run pays only the difference from
its earnings. So nothing is paid twice, in whatever order the runs happen.
"""

from datetime import date, datetime, timedelta
from typing import ClassVar
from uuid import UUID

import msgspec

from app.ledger.accounts import BANK, FEES, payable
from app.ledger.commands import DONE, Command, Decision, PositionKey
from app.ledger.events import Fact
from app.ledger.positions import with_position
from app.ledger.program import Program
from app.ledger.requests import FindRow
from app.ledger.wallet import Kind, Wallet
from app.merchants.settlement.schemas import Settlement
from app.platform.answers import Answer
from app.platform.problems import bad_field

RUN = "settlement_run"
PAID = PositionKey("paid", "all")
# A caller's "now" may be this far ahead of the database's.
CLOCK_SLACK = timedelta(seconds=60)


class SettlementRun(msgspec.Struct):
    id: UUID
    external_id: str
    until: datetime
    status: str = "pending"
    merchants: int = 0
    gross: int = 0
    fee: int = 0
    net: int = 0

    def as_response(self) -> Settlement:
        return Settlement.model_validate(self, from_attributes=True)


class Paid(msgspec.Struct):
    gross: int
    until: datetime


def payout_legs(merchant_id: str, gross: int, fee: int, net: int) -> dict[str, int]:
    return {payable(merchant_id): gross, FEES: -fee, BANK: -net}


class RequestSettlement(Command, kw_only=True):
    kind: Kind = Kind.BOOKS
    opens: bool = True
    run: SettlementRun
    archived_before: datetime | None

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        run = self.run
        if run.until > now + CLOCK_SLACK:
            raise bad_field("until", "is in the future")
        if self.archived_before and run.until < self.archived_before:
            raise bad_field("until", "is in an archived month")
        answer = Answer.of(202, run.as_response())
        return with_position(answer, Fact(type=RUN), self.position_key, run, due_at=run.until)


class FinishSettlement(Command, kw_only=True):
    kind: Kind = Kind.BOOKS
    run: SettlementRun

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        fact = Fact(type="settlement_completed", amount=self.run.gross)
        return with_position(DONE, fact, self.position_key, self.run)


class Settle(Command, kw_only=True):
    """Pays one merchant.

    The answer is the row for `payouts`, so a repeat can store that row if a crash prevented it.
    """

    needs_stamp: ClassVar[bool] = True

    kind: Kind = Kind.MERCHANT
    opens: bool = True
    position_key: PositionKey = PAID
    run: SettlementRun
    merchant_id: str
    # All purchases less all refunds, from the ledger's beginning to the run's cut-off.
    earned: int
    oldest_purchase: date
    # The sequence of the merchant's latest event that is in a payout file.
    last_listed: int

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        stored = self.stored_position(find)
        if wallet.version < self.last_listed:
            # The wallet has lost a payout, and would pay it again. `bolso repair` must run first.
            return Decision(DONE)
        paid = msgspec.json.decode(stored, type=Paid) if stored else None
        gross = self.earned - (paid.gross if paid else 0)
        # Nothing is due if a run with a later cut-off came first, or refunds exceed purchases.
        # Those refunds carry over to the next run.
        if (paid and paid.until >= self.run.until) or gross <= 0:
            return Decision(DONE)
        fees = program.fees
        fee = gross * fees.merchants.get(self.merchant_id, fees.basis_points) // 10_000
        terms = {
            "settlement_id": str(self.run.id),
            "fee": fee,
            "net": gross - fee,
            "pay_by": str(self.oldest_purchase + timedelta(days=fees.payment_days)),
        }
        fact = Fact(
            type="settlement",
            amount=gross,
            merchant_id=self.merchant_id,
            legs=payout_legs(self.merchant_id, gross, fee, gross - fee),
            details=terms,
        )
        event = {"sequence": wallet.version + 1, "created_at": now}
        payout = msgspec.json.encode(
            {**terms, **event, "gross": gross, "merchant_id": fact.merchant_id}
        )
        return with_position(
            Answer(201, payout.decode()), fact, PAID, Paid(self.earned, self.run.until)
        )
