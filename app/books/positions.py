"""The rows of `requests` that events call for: an answer for each, and the latest positions."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

from app.books.replay import Damage
from app.ledger.accounts import pocket_of
from app.ledger.events import Event
from app.ledger.program import Program
from app.purchases.booking import PURCHASE
from app.purchases.position import Position

Key = tuple[str, str]

_decode = msgspec.json.Decoder(list[tuple[str, str, int | None, Any, datetime | None]]).decode


class Kept(NamedTuple):
    position: Any
    due_at: datetime | None
    sequence: int


class Requests:
    """Takes a wallet's events and then its stored rows. What is left over is damage."""

    def __init__(self, wallet_id: UUID) -> None:
        self._wallet_id = wallet_id
        self._answers: dict[Key, int] = {}
        self.positions: dict[Key, Kept] = {}

    def expect(self, event: Event, program: Program) -> None:
        if event.scope and event.external_id:
            self._answers[event.scope, event.external_id] = event.sequence
        details = event.details or {}
        if "position" in details:
            scope, name = details.get("subject") or (PURCHASE, event.purchase)
            due = details.get("due_at")
            due_at = datetime.fromisoformat(due) if due else event.expires_at
            self.positions[scope, name] = Kept(details["position"], due_at, event.sequence)
        elif event.type == "purchase":
            position = msgspec.json.decode(msgspec.json.encode(_plain_purchase(event, program)))
            self.positions[PURCHASE, event.purchase] = Kept(position, None, event.sequence)

    def meet(self, rows_json: str) -> None:
        for scope, name, sequence, position, due_at in _decode(rows_json):
            if self._answers.get((scope, name)) == sequence:
                self._answers.pop((scope, name), None)
            if self.positions.get((scope, name), ())[:2] == (position, due_at):
                del self.positions[scope, name]

    def damage(self) -> Iterator[Damage]:
        for sequence in self._answers.values():
            message = "Its answer is not stored, so a repeat would be taken for new."
            yield Damage("answer", message, self._wallet_id, sequence)
        for kept in self.positions.values():
            message = "The stored position differs from it."
            yield Damage("position", message, self._wallet_id, kept.sequence)


def _plain_purchase(event: Event, program: Program) -> Position:
    """The usual purchase is stored with no details, since its columns say it all."""
    legs = zip(map(pocket_of, event.leg_accounts), event.leg_amounts, strict=True)
    return Position(
        mode="purchase",
        authorized=event.amount or 0,
        pockets=[(pocket, amount) for pocket, amount in legs if pocket],
        days=[(program.day_of(event.created_at), event.amount or 0)],
        merchant_id=event.merchant_id,
    )
