"""A clearing file's lines by their ids, packed. As objects, a million would take 500 MB."""

import struct
from collections.abc import Iterator
from typing import NamedTuple
from uuid import UUID

# A packed line: its row, amount and card, its merchant's index, and the offset of the previous line
# with the same id.
_LINE = struct.Struct("<Iq16sIi")
_NO_CARD = bytes(16)


class ClearingLine(NamedTuple):
    row: int
    external_id: str
    # What the merchant gained, in centavos.
    amount: int
    card_ref: UUID | None
    merchant_id: str


class ClearingLines:
    def __init__(self) -> None:
        self._packed = bytearray()
        self._newest: dict[str, int] = {}
        self._merchants: list[str] = []
        self._merchant_indexes: dict[str, int] = {}
        self.net = 0

    def add(self, line: ClearingLine) -> None:
        merchant = self._merchant_indexes.setdefault(line.merchant_id, len(self._merchants))
        if merchant == len(self._merchants):
            self._merchants.append(line.merchant_id)
        card = line.card_ref.bytes if line.card_ref else _NO_CARD
        previous = self._newest.get(line.external_id, -1)
        self._newest[line.external_id] = len(self._packed)
        self._packed += _LINE.pack(line.row, line.amount, card, merchant, previous)
        self.net += line.amount

    def named(self, external_id: str) -> list[ClearingLine]:
        """Returns the lines with this id, in the file's order."""
        lines, offset = list[ClearingLine](), self._newest.get(external_id, -1)
        while offset >= 0:
            row, amount, card, merchant, offset = _LINE.unpack_from(self._packed, offset)
            card_ref = None if card == _NO_CARD else UUID(bytes=card)
            lines.append(
                ClearingLine(row, external_id, amount, card_ref, self._merchants[merchant])
            )
        return lines[::-1]

    def __len__(self) -> int:
        return len(self._packed) // _LINE.size

    def __iter__(self) -> Iterator[ClearingLine]:
        """Yields all lines. Those that share an id come together."""
        return (line for external_id in self._newest for line in self.named(external_id))
