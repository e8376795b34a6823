import asyncio
from contextlib import ExitStack

import pytest

from app.employers.uploads import fair_queue
from app.employers.uploads.fair_queue import EMPLOYER_UPLOADS, MIB, UPLOADS, FairQueue
from app.platform.problems import RefusedError

LARGE, SMALL = 2 * MIB, 100


class Scene:
    """An upload's name begins with its employer's letter."""

    def __init__(self):
        self.queue, self.running, self._tasks = FairQueue(), set(), {}

    async def _upload(self, name, size):
        with self.queue.join(name[0]) as place:
            self.queue.reserve(place, size)
            async with self.queue.slot(place):
                self.running.add(name)
                await asyncio.Event().wait()

    async def add(self, **sizes):
        self._tasks |= {n: asyncio.create_task(self._upload(n, s)) for n, s in sizes.items()}
        return await self.end()

    async def end(self, *names):
        for name in names:
            self._tasks[name].cancel()
            self.running.discard(name)
        for _ in range(5):
            await asyncio.sleep(0)
        return self.running


def test_a_small_file_passes_all_large_ones_and_large_ones_take_turns():
    async def play():
        scene = Scene()
        assert await scene.add(a1=LARGE, a2=LARGE, a3=SMALL, b1=LARGE, b2=LARGE) == {"a1"}
        assert await scene.add(c1=SMALL, d1=SMALL) == {"a1", "c1"}
        assert await scene.end("c1") == {"a1", "d1"}
        assert await scene.end("a1") == {"b1", "d1"}
        assert await scene.end("b1") == {"a2", "d1"}
        assert await scene.end("b2", "d1") == {"a2"}
        assert await scene.end("a2") == {"a3"}

    asyncio.run(play())


def test_an_employer_that_rests_holds_up_no_other():
    async def play():
        scene = Scene()
        scene.queue.cool_down("a", 3600)
        scene.queue.cool_down("b", 0)
        assert await scene.add(a1=LARGE, b1=LARGE) == {"b1"}

    asyncio.run(play())


def test_a_wait_has_an_end(monkeypatch):
    async def play():
        scene = Scene()
        await scene.add(a1=SMALL)
        monkeypatch.setattr(fair_queue, "WAIT_SECONDS", 0)
        with pytest.raises(RefusedError, match="waited too long"):
            await scene._upload("a2", SMALL)

    asyncio.run(play())


def test_the_queue_and_its_disk_are_bounded_and_large_files_leave_room_for_small_ones():
    queue = FairQueue()

    def status(employer, size):
        try:
            with ExitStack() as attempt:
                queue.reserve(attempt.enter_context(queue.join(employer)), size)
                places.push(attempt.pop_all())
        except RefusedError as refusal:
            return refusal.problem.status
        return 200

    for _ in range(2):
        with ExitStack() as places:
            large = [status(employer, 64 * MIB) for employer in "aaabbccd"]
            assert large == [200, 200, 429, 200, 200, 200, 200, 503]
            small = [status("d", MIB) for _ in range(EMPLOYER_UPLOADS + 1)]
            assert small == [200] * EMPLOYER_UPLOADS + [429]
            room = UPLOADS - EMPLOYER_UPLOADS - 6
            assert [status(n, MIB) for n in range(room + 1)] == [200] * room + [503]
