from datetime import date
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

from app.merchants.settlement.ids import SettlementId
from app.platform.fields import (
    Body,
    Centavos,
    ExternalId,
    Instant,
    MerchantId,
    Timestamp,
    TransactionId,
    within_reason,
)


class NewSettlement(Body):
    external_id: ExternalId
    until: Annotated[
        Instant,
        Field(description="The cut-off, exclusive. Not in the future."),
        AfterValidator(within_reason),
    ]


class Settlement(BaseModel):
    """The sums are those of its payouts, and are 0 until it is completed."""

    id: SettlementId
    external_id: ExternalId
    status: Literal["pending", "completed"] = Field(examples=["completed"])
    until: Timestamp
    merchants: int = Field(examples=[1])
    gross: Centavos
    fee: Centavos = Field(examples=[129])
    net: Centavos = Field(examples=[3461])


class Payout(BaseModel):
    settlement_id: SettlementId
    merchant_id: MerchantId
    transaction_id: TransactionId
    created_at: Timestamp
    gross: Centavos
    fee: Centavos = Field(examples=[129])
    net: Centavos = Field(description="Centavos to pay.", examples=[3461])
    pay_by: date = Field(
        description="`payment_days` after its oldest purchase, or earlier.", examples=["2027-01-18"]
    )


class MerchantBalance(BaseModel):
    payable: Centavos = Field(description="Centavos not yet settled. Negative after refunds.")


class MerchantLine(BaseModel):
    transaction_id: TransactionId
    type: str = Field(examples=["purchase"])
    amount: int = Field(description="The change in what is payable.", examples=[3590])
    external_id: str | None = Field(examples=["req-0001"])
    original_external_id: str | None = Field(examples=[None])
    created_at: Timestamp
