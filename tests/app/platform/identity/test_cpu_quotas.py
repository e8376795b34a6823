"""On a clock that moves only when a request works or every task sleeps."""

import asyncio
import selectors

import pytest

from app.platform import cpu_time
from app.platform.concurrency import for_each
from app.platform.cpu_time import metered
from app.platform.identity import cpu_quotas
from app.platform.identity.cpu_quotas import AT_ONCE, MAX_WAITING, CpuQuotas


class Clock(selectors.DefaultSelector):
    now = worked = 0.0

    def select(self, timeout=None):
        self.now += timeout or 0
        return super().select(0)

    def work(self, seconds):
        self.now += seconds
        self.worked += seconds

    def run(self, main):
        loop = asyncio.SelectorEventLoop(self)
        loop.time = lambda: self.now
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.run(main)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(cpu_quotas, "perf_counter", lambda: clock.now)
    monkeypatch.setattr(cpu_time, "thread_time", lambda: clock.worked)
    return clock


async def ask(process, tenant, work):
    if admitted := await process.admit(tenant):
        try:
            await metered(work())
        finally:
            admitted.release()
    return admitted is not None


@pytest.mark.parametrize("connections", [1, 8, 90])
@pytest.mark.parametrize("cost", [0.005, 0.04, 0.5])
def test_a_tenant_gets_nearly_a_tenth_whatever_a_request_costs(clock, connections, cost):
    process = CpuQuotas(0.1)

    async def half(_):
        await asyncio.sleep(0.002)
        clock.work(cost / 2)

    async def keep_asking():
        while clock.now < 100:
            await ask(process, "greedy", lambda: for_each(range(2), half, 2))

    async def main():
        await asyncio.gather(*(keep_asking() for _ in range(connections)))

    clock.run(main())
    assert 0.07 < clock.worked / clock.now <= 0.1


def test_only_the_tenant_that_is_over_its_share_waits_or_is_refused(clock):
    process = CpuQuotas(0.1)

    async def costly():
        clock.work(1)

    async def main():
        assert await ask(process, "greedy", costly)
        began = clock.now
        assert await ask(process, "other", costly)
        assert clock.now == began + 1
        assert not await ask(process, "greedy", costly)
        await asyncio.sleep(10)
        assert await ask(process, "greedy", costly)

    clock.run(main())


def test_waiting_costs_nothing_and_few_wait_or_run_at_once(clock):
    process = CpuQuotas(0.1)

    async def main():
        for seconds, served in [(10, AT_ONCE), (0.01, AT_ONCE + MAX_WAITING)]:
            calls = (ask(process, "one", lambda s=seconds: asyncio.sleep(s)) for _ in range(200))
            assert sum(await asyncio.gather(*calls)) == served

    clock.run(main())


@pytest.mark.usefixtures("clock")
def test_refusals_are_spread_out():
    process = CpuQuotas(0.1)
    delays = [process.delay_refusal("greedy") for _ in range(2_000)]
    assert [delays[n] for n in (0, 40, 500, -1)] == pytest.approx([1, 1, 10, 25])
    assert process.delay_refusal("other") == 1


def test_an_upload_is_paid_for_by_a_rest_while_card_messages_come(clock):
    process = CpuQuotas(0.1)

    async def costly():
        clock.work(1)

    async def rest_after_an_upload():
        admitted = await process.admit("employer")
        admitted.release()
        await metered(costly())
        rest = admitted.take_cooldown_seconds()
        admitted.release()
        return rest

    async def main():
        assert await rest_after_an_upload() == 0
        process.last_hot_request_at = clock.now
        assert await rest_after_an_upload() >= 9
        assert await process.admit("employer")

    clock.run(main())


def test_errors_and_cancellation_pass_through_a_meter(clock):
    async def fail():
        try:
            async with asyncio.timeout(1):
                await asyncio.sleep(2)
        finally:
            clock.work(0.25)

    async def main():
        cpu_time.current_meter.set(meter := cpu_time.Meter())
        with pytest.raises(TimeoutError):
            await metered(fail())
        assert meter.seconds == 0.25

    clock.run(main())
