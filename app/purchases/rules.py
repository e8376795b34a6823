from datetime import datetime
from uuid import UUID
from zlib import crc32

from app.ledger.accounts import available, payable
from app.ledger.commands import Answer, Command, Decision
from app.ledger.events import Fact
from app.ledger.program import Program
from app.ledger.wallet import CardStatus, Kind, Wallet
from app.purchases.declines import DECLINED
from app.purchases.schemas import Approval, Authorization, Drawn

_CARD_DECLINES = {
    None: "unknown_card",
    CardStatus.BLOCKED: "card_blocked",
    CardStatus.CANCELLED: "card_cancelled",
}


class NoLongerStrayError(Exception):
    """The card is registered now, so this new message is for its real wallet."""


class Authorize(Command, kw_only=True):
    card_ref: UUID
    message: Authorization

    def decide(self, wallet: Wallet, program: Program, now: datetime) -> Decision:
        message, status = self.message, wallet.cards.get(self.card_ref)
        if status and wallet.kind == Kind.STRAY_CARD:
            raise NoLongerStrayError
        fact = Fact(
            type="purchase",
            amount=message.amount,
            card_ref=self.card_ref,
            mcc=message.mcc,
            merchant_id=message.merchant_id,
            merchant_name=message.merchant_name,
        )
        if status != CardStatus.ACTIVE:
            return _decline(fact, _CARD_DECLINES[status])
        drawn, missing = {}, message.amount
        for pocket in program.pockets_for(message.mcc):
            if amount := min(missing, wallet.balance(available(pocket))):
                drawn[pocket] = amount
                missing -= amount
        if missing:
            return _decline(fact, "insufficient_funds")

        fact.legs = {available(pocket): amount for pocket, amount in drawn.items()}
        fact.legs[payable(message.merchant_id)] = -message.amount
        transaction_id = wallet.next_transaction_id
        approval = Approval(
            status="approved",
            response_code="00",
            auth_code=f"{crc32(transaction_id.encode()) & 0xFFFFFF:06X}",
            approved_amount=message.amount,
            transaction_id=transaction_id,
            pockets=[Drawn(pocket=pocket, amount=amount) for pocket, amount in drawn.items()],
        )
        return Decision(Answer.of(201, approval), fact)


def _decline(fact: Fact, reason: str) -> Decision:
    fact.type, fact.reason = "decline", reason
    return Decision(DECLINED[reason], fact)
