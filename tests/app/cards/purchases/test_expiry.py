import asyncio
from datetime import timedelta
from functools import partial

import pytest

from app.cards.purchases.expiry import release_expired_holds
from app.ledger.program import DAY_SECONDS
from tests.app.cards.purchases.script import parse_books, play
from tests.support.client import at_once, every_row, expect
from tests.support.deployment import eventually
from tests.support.memory import Memory, program_with

# Holds last a minute, and the wallet has 100 in `meal`.
RULES = {
    "a hold stays until its time": ("hold 40; wait 59", "meal=60 meal:held=40"),
    "and no longer": ("hold 40; wait 60", "meal=100"),
    "what was captured stays paid": ("hold 40; capture 15 partly; wait 60", "meal=85 shop=15"),
    "an increment renews it": ("hold 40; wait 59; increment 5; wait 59", "meal=55 meal:held=45"),
    "a later increment holds only its own amount": (
        "hold 40; capture 15 partly; wait 60; increment 5",
        "meal=80 meal:held=5 shop=15",
    ),
    "a later capture takes from that": (
        "hold 40; capture 15 partly; wait 60; increment 5; capture 3 partly",
        "meal=80 meal:held=2 shop=18",
    ),
    "and posts in full": (
        "hold 40; capture 15 partly; wait 60; increment 5; capture 3 partly; capture 27",
        "meal=55 shop=45",
    ),
    "reversing a capture brings back no expired hold": (
        "hold 40; capture 40 #c; wait 60; reverse @c",
        "meal=100",
    ),
}


@pytest.mark.parametrize(("script", "books"), RULES.values(), ids=RULES)
def test_the_messages_and_the_clock_leave_these_books(script, books):
    memory = Memory(program_with(hold_seconds=60), meal=100)
    play(memory, memory.holder, script)
    assert memory.books() == parse_books(books)
    assert memory.damage() == []


def test_a_hold_lasts_as_long_as_its_mcc_says():
    memory = Memory(program_with(hold_seconds_by_mcc={"5462": 1}), meal=100)
    play(memory, memory.holder, "hold 10 alone; hold 40 bakery; capture 15 bakery partly; wait 1")
    lasts = [event.expires_at - event.created_at for event in memory.events if event.type == "hold"]
    assert lasts == [timedelta(days=7), timedelta(seconds=1)]
    assert memory.books() == {"meal": 75, "meal:held": 10, "shop": 15}


@pytest.mark.parametrize(
    "script", ["hold 40", f"hold 40; wait {7 * DAY_SECONDS}", "hold 40; capture 40"]
)
def test_a_hold_that_is_not_due_or_is_gone_makes_no_expiry(script):
    """A worker acts on a list that may be out of date."""
    memory = Memory(meal=100)
    play(memory, memory.holder, script, "p")
    version = memory.wallet.version
    memory.expire("p")
    assert memory.wallet.version == version


def test_an_expired_hold_no_longer_counts_against_the_limits():
    rules = {"hold_seconds": 1, "limits": {"day_amount": 40, "day_count": 1}}
    memory = Memory(program_with(**rules), meal=100)
    play(memory, memory.holder, "hold 40; buy 1 alone -> 61; wait 1; buy 40 alone")


@pytest.mark.both_engines
def test_workers_and_captures_race_and_each_hold_is_released_once(issuer):
    expect(issuer.set_program(hold_seconds=1), 200)
    holder = issuer.give(issuer.holder(), meal=1_000)
    at_once([partial(play, issuer, holder, "hold 10", f"p{number}") for number in range(24)])
    not_due = "SELECT FROM requests WHERE wallet_id = %s AND due_at > now()"
    eventually(lambda: not issuer.database.rows(not_due, [holder.uuid]))

    async def capture_and_release(services):
        jobs = (release_expired_holds(services) for _ in range(2))
        await asyncio.gather(asyncio.to_thread(at_once, captures), *jobs)

    captures = [partial(play, issuer, holder, "capture 7", f"p{number}") for number in range(18)]
    issuer.with_services(capture_and_release)
    assert issuer.books(holder.wallet) == {"meal": 1_000 - 18 * 7, "shop": 18 * 7}
    expiries = every_row(issuer, f"/v1/wallets/{holder.wallet}/events", type="expiry")
    expired = [event["original_external_id"] for event in expiries]
    assert len(expired) == len(set(expired)) >= 6


def test_the_worker_releases_an_expired_hold(issuer):
    expect(issuer.set_program(hold_seconds_by_mcc={"5462": 1}), 200)
    holder = issuer.give(issuer.holder(), meal=100)
    play(issuer, holder, "hold 10 alone; hold 40 bakery")
    eventually(lambda: issuer.balances(holder, "held") == {"meal": 10}, pause=0.25)
