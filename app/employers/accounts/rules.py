from datetime import datetime

from app.employers.accounts.schemas import EmployerCreated, NewEmployer
from app.ledger.accounts import BANK, PREFUNDED, move
from app.ledger.commands import Command, Decision, posted
from app.ledger.events import Fact
from app.ledger.program import Program
from app.ledger.requests import FindRow
from app.ledger.wallet import Kind, Wallet
from app.platform.answers import Answer


class OpenEmployer(Command, kw_only=True):
    kind: Kind = Kind.EMPLOYER
    opens: bool = True
    employer: NewEmployer

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        details = {"name": self.employer.name, "cnpj": self.employer.cnpj}
        return Decision(
            Answer.of(201, EmployerCreated(id=wallet.wallet_id)),
            Fact(type="employer_opened", details=details),
        )


class Deposit(Command, kw_only=True):
    kind: Kind = Kind.EMPLOYER
    amount: int

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        legs = move({}, self.amount, debit=BANK, credit=PREFUNDED)
        return Decision(
            posted(wallet),
            Fact(type="deposit", amount=self.amount, legs=legs),
        )
