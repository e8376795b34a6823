from datetime import datetime

from app.employers.accounts.references import DEPOSIT, Paid, normal_form
from app.employers.accounts.schemas import EmployerCreated, NewDeposit, NewEmployer
from app.ledger.accounts import BANK, PREFUNDED, move
from app.ledger.commands import DONE, Command, Decision, PositionKey, posted
from app.ledger.events import Fact
from app.ledger.positions import with_position
from app.ledger.program import Program
from app.ledger.requests import FindRow
from app.ledger.wallet import Kind, Wallet
from app.platform.answers import Answer
from app.platform.money import reais
from app.platform.problems import RefusedError, bad_field


def too_little_prefunded(available: int) -> RefusedError:
    return RefusedError(422, "insufficient_funds", f"The employer had only {reais(available)}.")


class OpenEmployer(Command, kw_only=True):
    kind: Kind = Kind.EMPLOYER
    opens: bool = True
    employer: NewEmployer

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        details = {"name": self.employer.name, "cnpj": self.employer.cnpj}
        listed = self.employer.model_dump(exclude={"name"}) | {"wallet_id": wallet.wallet_id}
        return Decision(
            Answer.of(201, EmployerCreated(id=wallet.wallet_id)),
            Fact(type="employer_opened", details=details),
            attachments={"employer_directory": [listed]},
        )


class RenameEmployer(Command, kw_only=True):
    kind: Kind = Kind.EMPLOYER
    name: str

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        fact = Fact(type="employer_renamed", details={"name": self.name})
        return Decision(DONE, None if self.name == wallet.name else fact)


class Deposit(Command, kw_only=True):
    kind: Kind = Kind.EMPLOYER
    money: NewDeposit

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        money = self.money
        if money.received_on and money.received_on.isoformat() > program.day_of(now):
            raise bad_field("received_on", "is in the future")
        notes = money.model_dump(mode="json", exclude={"external_id", "amount"}, exclude_none=True)
        legs = move({}, money.amount, debit=BANK, credit=PREFUNDED)
        fact = Fact(type="deposit", amount=money.amount, legs=legs, details=notes or None)
        if not money.bank_reference:
            return Decision(posted(wallet), fact)
        # The event may be archived, and `bolso repair` must still find the reference.
        own_row = PositionKey(DEPOSIT, money.external_id)
        return with_position(posted(wallet), fact, own_row, Paid(normal_form(money.bank_reference)))


class DryRunDeposit(Deposit, kw_only=True):
    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        return Decision(super().decide(wallet, program, now, find).answer)


class Withdraw(Command, kw_only=True):
    kind: Kind = Kind.EMPLOYER
    amount: int

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        if self.amount > (available := wallet.balance(PREFUNDED)):
            decline = Fact(type="decline", reason="insufficient_funds", amount=self.amount)
            return Decision(Answer.refusing(too_little_prefunded(available)), decline)
        legs = move({}, self.amount, debit=PREFUNDED, credit=BANK)
        return Decision(posted(wallet), Fact(type="withdrawal", amount=self.amount, legs=legs))
