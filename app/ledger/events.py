"""A row of `ledger_events`, and the hash that chains it to the one before."""

from datetime import datetime
from hashlib import sha256
from typing import Any
from uuid import UUID

import msgspec

from app.ledger.accounts import Legs
from app.ledger.stamps import DECIDED_AT

HASH_VERSION = 1
# Hashes are kept in PostgreSQL's spelling of bytea.
NO_HASH = "\\x"

_canonical = msgspec.json.Encoder(order="sorted").encode


class EventFields(msgspec.Struct, kw_only=True, omit_defaults=True):
    type: str
    # The amount that was asked for. A decline has one too.
    amount: int | None = None
    expires_at: datetime | None = None
    card_ref: UUID | None = None
    original_external_id: str | None = None
    mcc: str | None = None
    merchant_id: str | None = None
    merchant_name: str | None = None
    reason: str | None = None
    details: dict[str, Any] | None = None


class Fact(EventFields, kw_only=True):
    """The part of an event that a rule decides. The batch adds the other columns."""

    legs: Legs = msgspec.field(default_factory=dict)


class PastEvent(msgspec.Struct):
    """A stored event, with the columns that a rule needs to undo it."""

    sequence: int
    type: str
    card_ref: UUID | None
    external_id: str | None
    original_external_id: str | None
    amount: int | None
    mcc: str | None
    merchant_id: str | None
    details: dict[str, Any] | None
    leg_accounts: list[str]
    leg_amounts: list[int]

    @property
    def legs(self) -> Legs:
        return dict(zip(self.leg_accounts, self.leg_amounts, strict=True))

    @property
    def name(self) -> str:
        return self.original_external_id or self.external_id or ""


class Event(EventFields, kw_only=True):
    wallet_id: UUID
    sequence: int
    created_at: datetime
    program_version: int
    hash_version: int
    actor: str
    correlation_id: str
    balances: dict[str, int]
    leg_accounts: list[str]
    leg_amounts: list[int]
    employer_id: UUID | None = None
    scope: str | None = None
    external_id: str | None = None
    # Only in events from before schema 0003.
    fingerprint: UUID | None = None
    hash: str | None = None

    @property
    def purchase(self) -> str:
        """The external id that all messages about the same purchase name."""
        return self.original_external_id or self.external_id or ""

    @property
    def decided_at(self) -> datetime:
        """The `now` that its rule saw. Limits, compact rows and positions go by this."""
        noted = self.details and self.details.get(DECIDED_AT)
        return datetime.fromisoformat(noted) if noted else self.created_at

    def chain_to(self, previous_hash: str) -> str:
        """Sets and returns the event's hash.

        Version 1 hashes the previous hash and then every other column that is not null, as
        compact JSON with sorted keys and times in UTC.
        """
        self.hash = None
        content = bytes.fromhex(previous_hash.removeprefix(NO_HASH)) + _canonical(self)
        self.hash = NO_HASH + sha256(content).hexdigest()
        return self.hash
