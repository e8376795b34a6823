import asyncio

import pytest

from app.ledger import pacing
from app.ledger.services import open_services
from app.platform.settings import DatabaseSettings
from tests.support.client import Client, expect


@pytest.mark.parametrize(("share", "at_once"), [("0.5", 1), ("1", 3)])
def test_turns_are_taken_one_at_a_time_only_beside_purchases(
    deploy, servers, monkeypatch, share, at_once
):
    deployment = deploy(servers)
    api = Client(deployment, [deployment.start_api().url])
    monkeypatch.setenv("BOLSO_JOB_SHARE", share)
    # So that three purchases are a crowd, however slow the machine.
    monkeypatch.setattr(pacing, "WINDOW_SECONDS", 3_000)
    monkeypatch.setattr(pacing, "BUSY_PER_SECOND", 0.001)
    monkeypatch.setattr(pacing, "ASK_SECONDS", 60)

    async def most_turns_at_once():
        inside, most = 0, 0

        async def take(pace):
            nonlocal inside, most
            async with pace.paced():
                inside += 1
                most = max(most, inside)
                for _ in range(20):
                    await asyncio.sleep(0)
                inside -= 1

        settings = DatabaseSettings(database_url=api.database.service_url, timeout_seconds=30)
        async with open_services(settings) as services:
            await asyncio.gather(*map(take, [pacing.Pace(services.database)] * 3))
        return most

    card = api.holder().card
    assert asyncio.run(most_turns_at_once()) == 3
    for _ in range(3):
        expect(api.buy(card, 1), 422)
    assert asyncio.run(most_turns_at_once()) == at_once
