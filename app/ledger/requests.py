"""A row of `requests`, and how a rule reads one."""

from collections.abc import Callable
from datetime import datetime
from uuid import UUID

import msgspec

NULL = msgspec.Raw(b"null")


class StoredRequest(msgspec.Struct, gc=False, omit_defaults=True):
    """The first answer to an external id, the position stored under that id, or both."""

    wallet_id: UUID
    scope: str
    external_id: str
    fingerprint: UUID | None = None
    sequence: int | None = None
    status: int | None = None
    body: str | None = None
    position: msgspec.Raw = NULL
    due_at: datetime | None = None


class NotLoadedError(Exception):
    """A rule needs a row that was not looked up. The batch is loaded again, with that row."""


# Gives the wallet's row for a scope and a name, or None. It may raise NotLoadedError.
FindRow = Callable[[str, str], StoredRequest | None]


def position_in(row: StoredRequest | None) -> msgspec.Raw | None:
    return row.position if row and row.position != NULL else None
