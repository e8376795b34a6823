from typing import Annotated

from pydantic import BaseModel, Field

from app.employers.fields import Cnpj
from app.employers.funding.ids import OrderId
from app.platform.fields import (
    Amount,
    Body,
    Centavos,
    Day,
    EmployerId,
    ExternalId,
    Name,
    Timestamp,
    TransactionId,
    text_field,
)

BankReference = Annotated[
    str, text_field(128, "The bank's id for the transfer. It pays only one deposit.", "E0000001")
]


class NewEmployer(Body):
    external_id: ExternalId
    name: Name
    cnpj: Cnpj


class EmployerCreated(BaseModel):
    id: EmployerId


class Employer(BaseModel):
    id: EmployerId
    name: Name
    available: Centavos = Field(description="Prefunded centavos that no order has reserved.")
    external_id: str = Field(description="The id it was created with.", examples=["req-0001"])
    cnpj: str | None = Field(
        description="With no punctuation. Null if its first month was archived before 0.5.0.",
        examples=["11222333000181"],
    )


class EmployerChange(Body):
    name: Name


class NewDeposit(Body):
    external_id: ExternalId
    amount: Amount
    bank_reference: BankReference | None = None
    received_on: Day | None = Field(None, description="The day on the bank's statement.")


class NewWithdrawal(Body):
    external_id: ExternalId
    amount: Amount


class EmployerStatementLine(BaseModel):
    transaction_id: TransactionId
    type: str = Field(examples=["deposit"])
    created_at: Timestamp
    amount: int = Field(description="The change in `available`.", examples=[100_000])
    available: Centavos = Field(description="Prefunded centavos after this line.")
    external_id: str | None = Field(
        description="Of the deposit, order or withdrawal. A reversal has that of its original.",
        examples=["req-0001"],
    )
    order_id: OrderId | None
    bank_reference: BankReference | None
    received_on: Day | None
