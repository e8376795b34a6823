"""Sorts a file's credits while they stay packed. As tuples, a million would take 200 MB."""

import heapq
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain

import msgspec
from more_itertools import chunked

from app.employers.funding.rules import PAGE_ITEMS

RUN_LINES = 25_000

# A line has the CPF, the pocket, the centavos and the row. The amount is 0 if the row has only
# faults.
Line = tuple[str, str, int, int]

_decode = msgspec.msgpack.Decoder(list[Line]).decode


def pack(lines: Iterable[Line]) -> list[bytes]:
    """Compresses the lines, in slices that each fill one page of an order."""
    return [zlib.compress(msgspec.msgpack.encode(some), 1) for some in chunked(lines, PAGE_ITEMS)]


def unpack(packed: bytes) -> list[Line]:
    return _decode(zlib.decompress(packed))


class SortedLines:
    """A merge sort whose sorted runs are compressed. Only the newest lines are unpacked."""

    def __init__(self) -> None:
        self._runs: list[list[bytes]] = []
        self._newest: list[Line] = []

    def add(self, line: Line) -> None:
        self._newest.append(line)
        if len(self._newest) == RUN_LINES:
            self._runs.append(pack(sorted(self._newest)))
            self._newest = []

    def __len__(self) -> int:
        return len(self._runs) * RUN_LINES + len(self._newest)

    def __iter__(self) -> Iterator[Line]:
        runs = (chain.from_iterable(map(unpack, run)) for run in self._runs)
        return heapq.merge(*runs, sorted(self._newest))
