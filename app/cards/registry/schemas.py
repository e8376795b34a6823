from enum import StrEnum
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from app.cards.ids import CardId, CardToken
from app.ledger.wallet import CardStatus
from app.platform.fields import Body, WalletId

LastFour = Annotated[
    str, Field(pattern=r"^[0-9]{4}$", description="Of the card's number.", examples=["4242"])
]
CardKind = Literal["physical", "virtual"]


class NewCard(Body):
    card_token: CardToken
    last_four: LastFour | None = None
    kind: CardKind | None = None

    @property
    def label(self) -> dict[str, str]:
        """What a cardholder tells this card by."""
        return self.model_dump(exclude={"card_token"}, exclude_none=True)


class CardChange(Body):
    status: CardStatus = Field(description="`cancelled` is final.", examples=["blocked"])


class ShownStatus(StrEnum):
    """An `inactive` card waits for the cardholder or an admin to make it `active`."""

    ACTIVE = "active"
    INACTIVE = "inactive"
    BLOCKED = "blocked"
    CANCELLED = "cancelled"


class Card(BaseModel):
    wallet_id: WalletId
    status: ShownStatus = Field(examples=["active"])
    id: CardId = Field(description="It can stand for the token in `/v1/cards/{card_token}`.")
    last_four: LastFour | None = None
    kind: CardKind | None = None
