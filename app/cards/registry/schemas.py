from enum import StrEnum

from pydantic import BaseModel, Field

from app.cards.ids import CardToken
from app.ledger.wallet import CardStatus
from app.platform.fields import Body, WalletId


class NewCard(Body):
    card_token: CardToken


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
