"""What features hand to the write path, and what they get back."""

from datetime import datetime
from hashlib import sha256
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
from pydantic import BaseModel

from app.ledger.events import Fact
from app.ledger.program import Program
from app.ledger.wallet import Kind, Wallet
from app.problems import RefusedError

_sorted_json = msgspec.json.Encoder(order="sorted").encode


class Origin(NamedTuple):
    actor: str
    correlation_id: str


class Request(NamedTuple):
    """What makes a command idempotent. Each endpoint and job has a scope of its own."""

    scope: str
    external_id: str
    fingerprint: UUID


def fingerprint(content: BaseModel | dict[str, Any]) -> UUID:
    """Blind to key order and to defaults, so a field added later changes no stored fingerprint."""
    if isinstance(content, BaseModel):
        content = content.model_dump(exclude_defaults=True)
    return UUID(bytes=sha256(_sorted_json(content)).digest()[:16])


class Answer(NamedTuple):
    status: int
    body: str
    replayed: bool = False

    @classmethod
    def of(cls, status: int, body: BaseModel) -> "Answer":
        return cls(status, body.model_dump_json(exclude_none=True))

    @classmethod
    def refusing(cls, refusal: RefusedError) -> "Answer":
        return cls.of(refusal.problem.status, refusal.problem)


DONE = Answer(204, "")


class Decision(NamedTuple):
    answer: Answer
    fact: Fact | None = None
    # Further rows of the same wallet, by table, to store with the event.
    attachments: dict[str, list[dict[str, Any]]] | None = None


class Command(msgspec.Struct, kw_only=True):
    wallet_id: UUID
    kind: Kind
    origin: Origin
    request: Request | None = None
    # Whether a wallet that does not exist yet is opened, and then for which employer.
    opens: bool = False
    employer_id: UUID | None = None

    def decide(self, wallet: Wallet, program: Program, now: datetime) -> Decision:
        """Pure: no I/O, and no change to `wallet`. It may run more than once.

        A refusal that is raised leaves no trace. One that is returned with a fact is a decline,
        which is recorded and uses up the request's id.
        """
        raise NotImplementedError


class Find(Command):
    """Changes nothing, but is refused if there is no such wallet."""

    def decide(self, wallet: Wallet, program: Program, now: datetime) -> Decision:
        return Decision(DONE)
