"""Decides which uploads may wait on disk, and which one is processed next."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from uuid import UUID

from app.platform.problems import rate_limited, unavailable

MIB = 1024 * 1024
# A slot is the right to process one upload, which takes up to 250 MB of memory. One of the slots is
# kept for small files.
SLOTS, SMALL_BYTES = 2, MIB
EMPLOYER_UPLOADS, EMPLOYER_BYTES = 32, 128 * MIB
# Together these keep a process's uploads within 512 MiB of disk.
UPLOADS, LARGE_BYTES = 128, 384 * MIB
WAIT_SECONDS = 300


@dataclass(eq=False)
class QueuedUpload:
    employer: UUID
    size: int = 0
    has_slot: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_large(self) -> bool:
        return self.size > SMALL_BYTES


class FairQueue:
    """An employer has one slot at a time. A free slot goes to the employer that had the fewest."""

    def __init__(self) -> None:
        self._uploads: list[QueuedUpload] = []
        self._waiting: list[QueuedUpload] = []
        self._running: list[QueuedUpload] = []
        self._cooling_down = set[UUID]()
        # An employer's count is dropped when it has no uploads, so a newcomer starts at 0.
        self._slots_had = Counter[UUID]()

    @contextmanager
    def join(self, employer: UUID) -> Iterator[QueuedUpload]:
        if len(self._uploads_of(employer)) >= EMPLOYER_UPLOADS:
            raise rate_limited(f"An employer may have {EMPLOYER_UPLOADS} uploads under way.")
        if len(self._uploads) >= UPLOADS:
            raise unavailable("Too many uploads are waiting.")
        self._uploads.append(upload := QueuedUpload(employer))
        try:
            yield upload
        finally:
            self._uploads.remove(upload)
            if not self._uploads_of(employer):
                del self._slots_had[employer]

    def reserve(self, upload: QueuedUpload, size: int) -> None:
        """Reserves disk space for an upload of `size` bytes in all, or refuses the upload."""
        if size <= upload.size:
            return
        upload.size = size
        if not upload.is_large:
            return
        large = [other for other in self._uploads if other.is_large]
        if sum(other.size for other in large if other.employer == upload.employer) > EMPLOYER_BYTES:
            most = EMPLOYER_BYTES // MIB
            raise rate_limited(f"An employer may have {most} MiB of uploads under way.")
        if sum(other.size for other in large) > LARGE_BYTES:
            raise unavailable("Too many large uploads are waiting.")

    @asynccontextmanager
    async def slot(self, upload: QueuedUpload) -> AsyncIterator[None]:
        self._waiting.append(upload)
        self._give_out_slots()
        try:
            try:
                async with asyncio.timeout(WAIT_SECONDS):
                    await upload.has_slot.wait()
            except TimeoutError:
                raise unavailable("The upload waited too long for its turn.") from None
            yield
        finally:
            (self._running if upload.has_slot.is_set() else self._waiting).remove(upload)
            self._give_out_slots()

    def cool_down(self, employer: UUID, seconds: float) -> None:
        """Gives this employer no slot for `seconds`."""

        def wake() -> None:
            self._cooling_down.discard(employer)
            self._give_out_slots()

        self._cooling_down.add(employer)
        asyncio.get_running_loop().call_later(seconds, wake)

    def _uploads_of(self, employer: UUID) -> list[QueuedUpload]:
        return [upload for upload in self._uploads if upload.employer == employer]

    def _give_out_slots(self) -> None:
        for upload in sorted(self._waiting, key=lambda upload: self._slots_had[upload.employer]):
            if len(self._running) < SLOTS and not self._must_wait(upload):
                self._waiting.remove(upload)
                self._running.append(upload)
                self._slots_had[upload.employer] += 1
                upload.has_slot.set()

    def _must_wait(self, upload: QueuedUpload) -> bool:
        return upload.employer in self._cooling_down or any(
            other.employer == upload.employer or (other.is_large and upload.is_large)
            for other in self._running
        )
