from datetime import datetime
from typing import ClassVar

from app.employers.employees.schemas import WalletCreated
from app.ledger.commands import Answer, Command, Decision
from app.ledger.events import Fact
from app.ledger.program.model import Program
from app.ledger.wallet import Kind, Wallet


class OpenWallet(Command, kw_only=True):
    # Many employers know their people by CPF, and name a wallet with it.
    hides_external_id: ClassVar[bool] = True
    kind: Kind = Kind.EMPLOYEE
    opens: bool = True

    def decide(self, wallet: Wallet, program: Program, now: datetime) -> Decision:
        return Decision(
            Answer.of(201, WalletCreated(id=wallet.wallet_id)), Fact(type="wallet_opened")
        )
