from enum import StrEnum
from typing import Any, Literal

from pydantic import BaseModel, Field

from app.ledger.event_types import event_types
from app.platform.fields import Centavos, Pocket, Timestamp, TransactionId, WalletId


class PocketBalance(BaseModel):
    available: Centavos
    held: Centavos = Field(examples=[0])
    owed: Centavos = Field(examples=[0])


class Balances(BaseModel):
    wallet_id: WalletId
    version: int = Field(description="The sequence of the last event counted.", examples=[42])
    pockets: dict[Pocket, PocketBalance] = Field(
        examples=[{"meal": {"available": 76410, "held": 0, "owed": 0}}]
    )
    pocket_names: dict[Pocket, str] = Field(
        description="As the program names them.", examples=[{"meal": "Refeição"}]
    )


MovementType = StrEnum(  # type: ignore[misc]
    "MovementType", [name for name, declared in event_types().items() if declared.filters_statement]
)


class EventSummary(BaseModel):
    transaction_id: TransactionId
    sequence: int = Field(examples=[42])
    type: str = Field(examples=["purchase"])
    external_id: str | None = Field(examples=["req-0001"])
    created_at: Timestamp
    mcc: str | None = Field(examples=["5812"])
    merchant_id: str | None = Field(examples=["merchant-17"])
    merchant_name: str | None = Field(examples=["Exemplo"])
    occurred_at: Timestamp | None = Field(None, description="The time at the till, if it was sent.")
    reference: str | None = Field(None, examples=["700512000123"])


class StatementLine(EventSummary):
    amount: int = Field(description="The change in `available` less `owed`.", examples=[-3590])


class Leg(BaseModel):
    account: str = Field(examples=["pocket:meal:available"])
    side: Literal["debit", "credit"] = Field(examples=["debit"])
    amount: Centavos


class Transaction(EventSummary):
    """A cardholder gets only the legs of their pockets, some details, and no staff's reason."""

    amount: Centavos | None = Field(description="What was asked for.")
    reason: str | None = Field(description="Why it was declined or corrected.", examples=[None])
    legs: list[Leg]
    original_external_id: str | None = Field(examples=[None])
    expires_at: Timestamp | None = Field(examples=[None])
    details: dict[str, Any] | None = Field(examples=[None])
    metadata: dict[str, Any] | None = Field(
        None, description="Null for a cardholder.", examples=[None]
    )
    actor: str | None = Field(description="Null for a cardholder.", examples=["processor-1"])
    correlation_id: str | None = Field(
        description="Null for a cardholder.", examples=["9f2c41d07be35a18"]
    )
    program_version: int = Field(examples=[1])
    hash: str = Field(
        description="SHA-256, chained to the wallet's previous event.", examples=["5d1c" * 16]
    )
