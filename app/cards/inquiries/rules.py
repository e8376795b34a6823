from datetime import datetime
from itertools import chain
from typing import ClassVar
from uuid import UUID

from app.cards.inquiries.schemas import Spendable
from app.cards.purchases.declines import DECLINED
from app.cards.purchases.rules import card_decline, place_decline
from app.cards.purchases.schemas import WITHDRAWAL_MCCS
from app.cards.risk.rules import most_within_limits
from app.ledger.accounts import available
from app.ledger.commands import Command, Decision
from app.ledger.program import FREE, Program, Rail
from app.ledger.requests import FindRow
from app.ledger.wallet import Kind, Wallet
from app.platform.answers import Answer
from app.platform.problems import PocketAmount


class Inquire(Command, kw_only=True):
    only_reads: ClassVar[bool] = True
    kind: Kind = Kind.EMPLOYEE
    # With none, the answer holds for any of the wallet's active cards.
    card_ref: UUID | None = None
    mcc: str
    merchant_id: str | None = None
    rail: Rail | None = None

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        if self.card_ref and (reason := card_decline(wallet, self.card_ref)):
            return Decision(DECLINED[reason])
        merchant_id, rail = self.merchant_id or "", self.rail
        mcc = program.mcc_of(merchant_id, self.mcc)
        is_cash = mcc in WITHDRAWAL_MCCS
        ways = [[FREE]] if is_cash else program.ways_to_pay(mcc, wallet.employer_id, rail)
        if place_decline(program, wallet, merchant_id, mcc, rail, is_cash):
            ways = [[]]
        has = {pocket: wallet.balance(available(pocket)) for pocket in chain(*ways)}
        most = max(sum(has[pocket] for pocket in way) for way in ways)
        spendable = Spendable(
            available=most_within_limits(wallet, program, program.day_of(now), most),
            pockets=[PocketAmount(pocket=pocket, amount=amount) for pocket, amount in has.items()],
        )
        return Decision(Answer.of(200, spendable))
