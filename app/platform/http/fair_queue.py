"""Decides which uploads may wait on disk, and whose is read next."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from uuid import UUID

from app.platform.problems import rate_limited, unavailable

MIB = 1024 * 1024
# Reading a file takes up to 250 MB. One of the turns is kept for small files.
TURNS, SMALL_BYTES = 2, MIB
EMPLOYER_UPLOADS, EMPLOYER_BYTES = 32, 128 * MIB
# Together these keep a process's uploads within 512 MiB of disk.
UPLOADS, LARGE_BYTES = 128, 384 * MIB
WAIT_SECONDS = 300


@dataclass(eq=False)
class Place:
    employer: UUID
    size: int = 0
    called: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_large(self) -> bool:
        return self.size > SMALL_BYTES


class FairQueue:
    """An employer has one turn at a time. The next goes to whoever has had the fewest."""

    def __init__(self) -> None:
        self._places: list[Place] = []
        self._waiting: list[Place] = []
        self._running: list[Place] = []
        self._resting = set[UUID]()
        # Only of the employers that have a place, so a newcomer starts at none.
        self._turns_had = Counter[UUID]()

    @contextmanager
    def place(self, employer: UUID) -> Iterator[Place]:
        if len(self._places_of(employer)) >= EMPLOYER_UPLOADS:
            raise rate_limited(f"An employer may have {EMPLOYER_UPLOADS} uploads under way.")
        if len(self._places) >= UPLOADS:
            raise unavailable("Too many uploads are waiting.")
        self._places.append(place := Place(employer))
        try:
            yield place
        finally:
            self._places.remove(place)
            if not self._places_of(employer):
                del self._turns_had[employer]

    def reserve(self, place: Place, size: int) -> None:
        """Makes room on disk for this many bytes in all, or refuses."""
        if size <= place.size:
            return
        place.size = size
        if not place.is_large:
            return
        large = [other for other in self._places if other.is_large]
        if sum(other.size for other in large if other.employer == place.employer) > EMPLOYER_BYTES:
            most = EMPLOYER_BYTES // MIB
            raise rate_limited(f"An employer may have {most} MiB of uploads under way.")
        if sum(other.size for other in large) > LARGE_BYTES:
            raise unavailable("Too many large uploads are waiting.")

    @asynccontextmanager
    async def turn(self, place: Place) -> AsyncIterator[None]:
        self._waiting.append(place)
        self._call_next()
        try:
            try:
                async with asyncio.timeout(WAIT_SECONDS):
                    await place.called.wait()
            except TimeoutError:
                raise unavailable("The upload waited too long for its turn.") from None
            yield
        finally:
            (self._running if place.called.is_set() else self._waiting).remove(place)
            self._call_next()

    def rest(self, employer: UUID, seconds: float) -> None:
        """Gives this employer no turn for a while."""

        def wake() -> None:
            self._resting.discard(employer)
            self._call_next()

        self._resting.add(employer)
        asyncio.get_running_loop().call_later(seconds, wake)

    def _places_of(self, employer: UUID) -> list[Place]:
        return [place for place in self._places if place.employer == employer]

    def _call_next(self) -> None:
        for place in sorted(self._waiting, key=lambda place: self._turns_had[place.employer]):
            if len(self._running) < TURNS and not self._must_wait(place):
                self._waiting.remove(place)
                self._running.append(place)
                self._turns_had[place.employer] += 1
                place.called.set()

    def _must_wait(self, place: Place) -> bool:
        return place.employer in self._resting or any(
            other.employer == place.employer or (other.is_large and place.is_large)
            for other in self._running
        )
