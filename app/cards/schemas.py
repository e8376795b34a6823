from pydantic import BaseModel, Field

from app.fields import Body, CardToken, WalletId
from app.ledger.wallet import CardStatus


class NewCard(Body):
    card_token: CardToken


class CardChange(Body):
    status: CardStatus = Field(description="`cancelled` is final.", examples=["blocked"])


class Card(BaseModel):
    wallet_id: WalletId
    status: CardStatus = Field(examples=["active"])
