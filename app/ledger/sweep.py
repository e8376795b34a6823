"""Walks round the wallets' ids in steps of a size that the database can take.

A LIMIT alone would not do: each shard would read that many rows. Ids are hashes, so a stretch of
them holds an even share of the rows.
"""

from typing import NamedTuple, Self
from uuid import UUID

IDS = 2**128
_FIRST_WIDTH = IDS // 512
_MOST_GROWTH = 8


class IdRange(NamedTuple):
    """The ids from `start` up to, but not with, `end`."""

    start: int = 0
    end: int = IDS

    @classmethod
    def of(cls, rank: int, count: int) -> Self:
        return cls(IDS * rank // count, IDS * (rank + 1) // count)


class Sweep:
    def __init__(self, rows_per_step: int) -> None:
        self._rows_per_step = rows_per_step
        self._width = _FIRST_WIDTH
        self._start = self._end = 0

    def next_step(self, share: IdRange) -> tuple[UUID, UUID]:
        """The lowest and highest id to look at. Until `advance`, each call is for less."""
        if self._end > self._start:
            self._width = max(1, self._width // _MOST_GROWTH)
        if not share.start <= self._start < share.end:
            self._start = share.start
        self._end = min(self._start + self._width, share.end)
        return UUID(int=self._start), UUID(int=self._end - 1)

    def advance(self, share: IdRange, rows: int, stopped_at: UUID | None = None) -> bool:
        """Returns whether the round goes on."""
        end = stopped_at.int + 1 if stopped_at else self._end
        fitting = (end - self._start) * self._rows_per_step // rows if rows else IDS
        self._width = max(1, min(fitting, self._width * _MOST_GROWTH, IDS))
        self._start = self._end = end
        return end < share.end
