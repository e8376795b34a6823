"""How ids are derived and printed. A prefix shows the type. A transaction's id has its wallet."""

import re
from dataclasses import dataclass
from hashlib import sha256
from uuid import UUID

_uuid = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").fullmatch
_transaction = re.compile(r"txn_([0-9a-f]{32})_([1-9][0-9]{0,17})").fullmatch


@dataclass(frozen=True)
class IdFormat:
    prefix: str
    thing: str

    def format(self, value: UUID) -> str:
        return f"{self.prefix}{value}"

    def parse(self, text: str) -> UUID | None:
        rest = text.removeprefix(self.prefix)
        return UUID(rest) if rest != text and _uuid(rest) else None

    def derive(self, *parts: object) -> UUID:
        """The same parts always give the same id, so a repeated request finds what it created."""
        digest = bytearray(sha256("\0".join(map(str, (self.thing, *parts))).encode()).digest()[:16])
        digest[6] = digest[6] & 0x0F | 0x80  # Version 8 of RFC 9562.
        digest[8] = digest[8] & 0x3F | 0x80
        return UUID(bytes=bytes(digest))


WALLET = IdFormat("wal_", "wallet")
EMPLOYER = IdFormat("emp_", "employer")


def transaction_id(wallet_id: UUID, sequence: int) -> str:
    return f"txn_{wallet_id.hex}_{sequence}"


def parse_transaction_id(text: str) -> tuple[UUID, int] | None:
    match = _transaction(text)
    return (UUID(match[1]), int(match[2])) if match else None
