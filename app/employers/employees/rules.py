from datetime import datetime
from typing import ClassVar

from app.employers.employees.schemas import WalletCreated
from app.ledger.commands import Command, Decision
from app.ledger.events import Fact
from app.ledger.program import Program
from app.ledger.requests import FindRow
from app.ledger.wallet import Kind, Wallet
from app.platform.answers import Answer


class OpenWallet(Command, kw_only=True):
    # Many employers use the employee's CPF as the wallet's external id.
    hides_external_id: ClassVar[bool] = True
    kind: Kind = Kind.EMPLOYEE
    opens: bool = True

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        return Decision(
            Answer.of(201, WalletCreated(id=wallet.wallet_id)), Fact(type="wallet_opened")
        )
