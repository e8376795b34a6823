from typing import Literal

from pydantic import BaseModel, Field

from app.fields import (
    Amount,
    Body,
    CardToken,
    Centavos,
    ExternalId,
    Mcc,
    MerchantId,
    Name,
    Pocket,
    TransactionId,
)


class Authorization(Body):
    external_id: ExternalId
    card_token: CardToken
    amount: Amount
    mcc: Mcc
    merchant_id: MerchantId
    merchant_name: Name | None = None
    capture: Literal[True] = True


class Drawn(BaseModel):
    pocket: Pocket
    amount: Centavos


class Approval(BaseModel):
    status: Literal["approved"]
    response_code: str = Field(description="ISO 8583.", examples=["00"])
    auth_code: str = Field(description="Six characters, for the receipt.", examples=["7C1E8B"])
    approved_amount: Centavos
    transaction_id: TransactionId
    pockets: list[Drawn]
