from typing import Annotated, Literal

from pydantic import BaseModel, Field

from app.cards.ids import CardToken
from app.platform.fields import (
    Amount,
    Body,
    Centavos,
    ExternalId,
    Flag,
    Mcc,
    MerchantId,
    Name,
    Pocket,
    Posted,
    TransactionId,
)
from app.platform.money import MAX_AMOUNT

Original = Annotated[
    ExternalId,
    Field(
        description="The `external_id` of the purchase's first authorization, or of its capture "
        "if it had none."
    ),
]


class Message(Body):
    external_id: ExternalId
    card_token: CardToken
    original_external_id: Original | None = None


class Sale(Message):
    amount: Amount
    mcc: Mcc
    merchant_id: MerchantId
    merchant_name: Name | None = None


class Authorization(Sale):
    amount: Centavos = Field(
        strict=True, ge=0, le=MAX_AMOUNT, description="Centavos. Zero only verifies the card."
    )
    original_external_id: Original | None = Field(
        None, description="Makes this an increment of that purchase, or an advice about it."
    )
    capture: Flag = Field(True, description="False places a hold.")
    allow_partial: Flag = Field(False, description="The terminal takes less than it asks for.")
    advice: Flag = Field(
        False, description="States the true total of a purchase that has happened. Never declined."
    )


class Capture(Sale):
    final: Flag = Field(True, description="Releases what is left of the hold.")


class Reversal(Message):
    original_external_id: ExternalId = Field(
        description="The `external_id` of the message to undo. That of a purchase's first "
        "authorization stands for the purchase with its increments."
    )
    original_type: (
        Literal["authorization", "increment", "capture", "refund", "chargeback"] | None
    ) = Field(
        None,
        description="Tells apart messages that share an id. By default, the authorization.",
        examples=[None],
    )
    amount: Amount | None = Field(None, description="Centavos. By default, all that is left.")


class Refund(Sale):
    pass


class Chargeback(Message):
    original_external_id: Original
    amount: Amount


Outcome = Literal["posted", "waiting", "suspense", "no_effect"]
_OUTCOME = (
    "`posted`: money moved. `waiting`: the message that this reversal names has not come yet. "
    "`suspense`: some of the money is in suspense. `no_effect`: there was nothing to move. "
    "A repeat of an answer from before release 0.3.0 lacks it."
)


class FollowedUp(Posted):
    outcome: Outcome | None = Field(None, description=_OUTCOME, examples=["posted"])


class Drawn(BaseModel):
    pocket: Pocket
    amount: Centavos


class Approval(BaseModel):
    status: Literal["approved"]
    response_code: str = Field(description="ISO 8583: 00, or 10 if partial.", examples=["00"])
    auth_code: str = Field(description="Six characters, for the receipt.", examples=["7C1E8B"])
    approved_amount: Centavos
    transaction_id: TransactionId
    pockets: list[Drawn] = Field(description="What this message took, in order.")
    outcome: Outcome | None = Field(
        None,
        description=f"Only for an increment or an advice. {_OUTCOME}",
        exclude_if=lambda outcome: outcome is None,
    )
