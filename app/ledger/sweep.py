"""Goes through the range of wallet ids in steps that the database can handle.

A LIMIT alone is not enough, since each shard would read that many rows. Ids are hashes, so ranges
of equal width hold about the same number of rows.
"""

from typing import NamedTuple, Self
from uuid import UUID

IDS = 2**128
_FIRST_WIDTH = IDS // 512
_MOST_GROWTH = 8


class IdRange(NamedTuple):
    """The ids from `start`, inclusive, to `end`, exclusive."""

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

    def next_step(self, ids: IdRange) -> tuple[UUID, UUID]:
        """The lowest and highest id to look at. A retry without `advance` gets a smaller step."""
        if self._end > self._start:
            self._width = max(1, self._width // _MOST_GROWTH)
        if not ids.start <= self._start < ids.end:
            self._start = ids.start
        self._end = min(self._start + self._width, ids.end)
        return UUID(int=self._start), UUID(int=self._end - 1)

    def advance(self, ids: IdRange, rows: int, stopped_at: UUID | None = None) -> bool:
        """Moves past the step, which had `rows` rows. Returns whether any ids are left."""
        end = stopped_at.int + 1 if stopped_at else self._end
        fitting = (end - self._start) * self._rows_per_step // rows if rows else IDS
        self._width = max(1, min(fitting, self._width * _MOST_GROWTH, IDS))
        self._start = self._end = end
        return end < ids.end
