import asyncio

import pytest

from app.ledger import pacing
from tests.support.client import expect

# Longer than any run of the tests, so that no earlier purchase leaves the window meanwhile.
WINDOW_SECONDS = 10**6


@pytest.mark.parametrize(("share", "at_once"), [("0.5", 1), ("1", 3)])
def test_jobs_write_one_at_a_time_only_while_purchases_are_busy(api, monkeypatch, share, at_once):
    earlier = api.database.value("SELECT count(mcc) FROM ledger_events")
    monkeypatch.setenv("BOLSO_JOB_SHARE", share)
    # So that three more purchases count as busy, however slow the machine.
    monkeypatch.setattr(pacing, "WINDOW_SECONDS", WINDOW_SECONDS)
    monkeypatch.setattr(pacing, "BUSY_PER_SECOND", (earlier + 3) / WINDOW_SECONDS)
    monkeypatch.setattr(pacing, "ASK_SECONDS", 60)

    async def most_writers_at_once(services):
        inside, most = 0, 0

        async def write(pace):
            nonlocal inside, most
            async with pace.paced():
                inside += 1
                most = max(most, inside)
                for _ in range(20):
                    await asyncio.sleep(0)
                inside -= 1

        await asyncio.gather(*map(write, [pacing.Pace(services.database)] * 3))
        return most

    card = api.holder().card
    assert api.with_services(most_writers_at_once) == 3
    for _ in range(3):
        expect(api.buy(card, 1), 422)
    assert api.with_services(most_writers_at_once) == at_once
