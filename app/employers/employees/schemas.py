from typing import Literal

from pydantic import BaseModel, Field

from app.cards.statements.schemas import Balances
from app.employers.fields import Cpf
from app.ledger.tables import AnyRow
from app.platform.fields import Body, EmployerId, ExternalId, Name, Timestamp, WalletId


class NewWallet(Body):
    external_id: ExternalId
    employer_id: EmployerId
    name: Name
    cpf: Cpf


class WalletCreated(BaseModel):
    id: WalletId


class Enrolled(BaseModel):
    """What the file enrolled. For a dry run, what it would enrol."""

    created: int = Field(description="New wallets.", examples=[1])
    existing: int = Field(description="Employees who had one already.", examples=[0])
    cards: int = Field(description="Cards in the file, now registered.", examples=[1])
    inactive_cards: int = Field(
        0,
        description="Only if there are any: new cards of funded wallets, which wait for the "
        "cardholder or an admin to activate them.",
        examples=[1],
        exclude_if=lambda count: not count,
    )


class Wallet(BaseModel):
    """Who owns the wallet. It has no balances, because an employer may not see them."""

    id: WalletId
    employer_id: EmployerId
    external_id: str = Field(description="The id it was created with.", examples=["req-0001"])
    name: Name
    cpf: str = Field(description="Digits only.", examples=["52998224725"])


class CachedBalances(Balances):
    source: Literal["cache", "ledger"] = Field(examples=["cache"])
    as_of: Timestamp = Field(description="When these were last known to be the balances.")
    age_seconds: float = Field(description="Since `as_of`.", examples=[0.4])


def as_wallet(row: AnyRow) -> Wallet:
    return Wallet(
        id=row.wallet_id,
        employer_id=row.employer_id,
        external_id=row.external_id,
        name=row.name,
        cpf=row.cpf,
    )
