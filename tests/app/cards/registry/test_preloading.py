import asyncio

import pytest

from app.cards.ids import CARD
from app.cards.registry.directory import card_directory
from app.cards.registry.preloading import preloading_cards
from app.platform.ids import WALLET
from tests.support.client import expect, new_id
from tests.support.deployment import eventually


@pytest.mark.both_engines
def test_a_new_process_knows_the_registered_cards_but_no_stray(api):
    employer, stray = api.employer(), new_id()
    holders = [api.holder(employer) for _ in range(5)]
    expect(api.buy(stray, 1), 422)
    expect(api.post(f"/v1/wallets/{holders[0].wallet}/cards", card_token=stray), 201)

    async def preload(services):
        earlier = asyncio.all_tasks()
        async with preloading_cards(services):
            [preloading] = asyncio.all_tasks() - earlier
            await preloading
        return card_directory(services)

    cards = api.with_services(preload)
    # Its repeats must still reach the wallet that it had before it was registered.
    assert cards.remembered(CARD.derive(stray)) is None
    for holder in holders:
        assert cards.remembered(CARD.derive(holder.card)) == WALLET.parse(holder.wallet)


def test_an_api_process_preloads_when_it_starts(api):
    processes = api.deployment.processes
    eventually(lambda: any("cards_preloaded" in process.log.read_text() for process in processes))
