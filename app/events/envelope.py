"""An event as consumers get it: a CloudEvent in structured JSON."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Any, Literal
from uuid import UUID

from msgspec import UNSET, Meta, Struct, UnsetType, json

from app.ledger.events import NO_HASH, Event
from app.ledger.pseudonyms import WITHHELD
from app.platform.ids import EMPLOYER, WALLET, transaction_id

CONTENT_TYPE = "application/cloudevents+json"

encode = json.Encoder().encode

_has_a_cpf = re.compile(r"(?<![0-9])([0-9]{3}[. ]?){3}-?[0-9]{2}(?![0-9])").search


class Balance(Struct, gc=False):
    """In centavos."""

    available: int
    held: int
    owed: int


class Leg(Struct, gc=False):
    account: str
    side: Literal["debit", "credit"]
    amount: Annotated[int, Meta(gt=0, description="Centavos.")]


class Data(Struct, gc=False):
    wallet_id: Annotated[str, Meta(description="emp_... for an employer's wallet, else wal_...")]
    sequence: Annotated[int, Meta(ge=1, description="Counts the wallet's events, with no gap.")]
    employer_id: str | None
    external_id: Annotated[str | None, Meta(description="The id of the request that caused it.")]
    original_external_id: str | None
    amount: Annotated[int | None, Meta(description="The centavos that were asked for.")]
    balances: Annotated[
        dict[str, Balance],
        Meta(description="After the event, by pocket. One that is left out is all zero."),
    ]
    legs: Annotated[list[Leg], Meta(description="What moved. Debits equal credits.")]
    mcc: str | None
    merchant_id: str | None
    merchant_name: str | None
    reason: Annotated[str | None, Meta(description="Why it was declined or corrected.")]
    expires_at: datetime | None
    details: Annotated[dict[str, Any] | None, Meta(description="Depends on the type.")]
    actor: str
    correlation_id: str
    program_version: int
    hash: Annotated[str, Meta(description="SHA-256, chained to the wallet's previous event.")]


class CloudEvent(Struct, gc=False):
    """Something that happened to a wallet. Later releases may add fields and types."""

    specversion: Literal["1.0"]
    id: Annotated[str, Meta(description="The transaction's id: the same in every delivery.")]
    source: Annotated[str, Meta(description="The ledger, as urn:uuid:...")]
    type: Annotated[str, Meta(pattern=r"^bolso\.[a-z_]+$")]
    subject: Annotated[str, Meta(description="The wallet's id.")]
    time: datetime
    datacontenttype: Literal["application/json"]
    data: Data
    traceparent: Annotated[str, Meta(description="If its request was traced.")] | UnsetType = UNSET


def schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **json.schema(CloudEvent)}


def wallet_name(wallet_id: UUID, employer_id: UUID | None) -> str:
    return (EMPLOYER if wallet_id == employer_id else WALLET).format(wallet_id)


def wrap(events: list[Event], source: str) -> list[CloudEvent]:
    """Wraps one wallet's events. The hashes of card tokens and of requests are left out."""
    wallet_id, employer_id = events[0].wallet_id, events[0].employer_id
    wallet = wallet_name(wallet_id, employer_id)
    employer = EMPLOYER.format(employer_id) if employer_id else None
    return [
        CloudEvent(
            specversion="1.0",
            id=transaction_id(wallet_id, event.sequence),
            source=source,
            type=f"bolso.{event.type}",
            subject=wallet,
            time=event.created_at.astimezone(UTC),
            datacontenttype="application/json",
            data=Data(
                wallet_id=wallet,
                sequence=event.sequence,
                employer_id=employer,
                external_id=_external_id(event),
                original_external_id=event.original_external_id,
                amount=event.amount,
                balances=_by_pocket(event.balances),
                legs=[
                    Leg(account, "debit" if amount > 0 else "credit", abs(amount))
                    for account, amount in zip(event.leg_accounts, event.leg_amounts, strict=True)
                ],
                mcc=event.mcc,
                merchant_id=event.merchant_id,
                merchant_name=event.merchant_name,
                reason=event.reason,
                expires_at=event.expires_at and event.expires_at.astimezone(UTC),
                details=public_details(event.details),
                actor=_actor(event),
                correlation_id=event.correlation_id,
                program_version=event.program_version,
                hash=(event.hash or "").removeprefix(NO_HASH),
            ),
        )
        for event in events
    ]


def public_details(details: dict[str, Any] | None) -> dict[str, Any] | None:
    """Removes the positions of purchases and cards, because they hold the card token's hash."""
    if not details or "positions" not in details:
        return details
    return {key: value for key, value in details.items() if key != "positions"} or None


def _actor(event: Event) -> str:
    """Withholds an actor that is a person: a CPF in an old event, or its pseudonym in a new one."""
    is_a_person = f"{WITHHELD}-" in event.actor or _has_a_cpf(event.actor)
    return WITHHELD if is_a_person else event.actor


def _external_id(event: Event) -> str | None:
    """Withholds a CPF. An old event has its wallet's external id, which is often the CPF."""
    if event.type == "wallet_opened" and _has_a_cpf(event.external_id or ""):
        return None
    return event.external_id


def _by_pocket(balances: dict[str, int]) -> dict[str, Balance]:
    pockets: dict[str, Balance] = {}
    for name, amount in balances.items():
        pocket, part = _split(name)
        if pocket not in pockets:
            pockets[pocket] = Balance(0, 0, 0)
        setattr(pockets[pocket], part, amount)
    return pockets


@lru_cache(maxsize=4096)
def _split(name: str) -> tuple[str, str]:
    pocket, _, part = name.rpartition(":")
    return (pocket, part) if pocket and part in ("held", "owed") else (name, "available")
