from collections import Counter
from functools import partial

import pytest

from app.ledger.program import MAX_RECENT
from tests.app.cards.purchases.script import play
from tests.support.client import at_once, expect
from tests.support.memory import Memory, program_with

AT_MOST_TWO = {"fraud": {"velocity": {"count": 2, "seconds": 600}}}
NO_REPEATS = {"fraud": {"repeat": {"seconds": 600}}}


def limits(**values):
    return {"limits": values}


@pytest.mark.parametrize(
    ("changes", "script", "why"),
    [
        (limits(purchase_amount=50), "buy 50 alone; buy 51 -> 61", "purchase_amount"),
        (limits(purchase_amount=50), "hold 40; increment 10; increment 1 -> 61", "purchase_amount"),
        (limits(day_amount=50), "buy 30 alone; hold 20; buy 1 alone -> 61", "day_amount"),
        (limits(day_amount=50), "hold 40; capture 40; increment 11 -> 61", "day_amount"),
        (limits(month_amount=50), "buy 30 alone; buy 21 -> 61", "month_amount"),
        (
            limits(day_count=2),
            "buy 1 alone; hold 1; increment 1; buy 0 alone; buy 1 alone -> 65",
            "day_count",
        ),
        (limits(month_count=1), "buy 1; buy 1 alone -> 65", "month_count"),
        (
            limits(day_amount=50),
            "buy 50; reverse 20; buy 20 alone; buy 1 alone -> 61",
            "day_amount",
        ),
        (
            limits(day_amount=50),
            "hold 50; capture 30; buy 20 alone; buy 1 alone -> 61",
            "day_amount",
        ),
        (limits(day_count=1), "buy 9; reverse; buy 1 alone; buy 1 alone -> 65", "day_count"),
        (limits(day_count=1), "buy 9; reverse 8; buy 1 alone -> 65", "day_count"),
        (
            limits(day_count=1),
            "buy 999 -> 51; reverse; buy 1 alone; buy 1 alone -> 65",
            "day_count",
        ),
        (limits(day_amount=50), "buy 50; refund 50; buy 1 alone -> 61", "day_amount"),
        (
            limits(day_amount=50),
            "capture 60 first; advise 9 alone; buy 1 alone -> 61",
            "day_amount",
        ),
        (AT_MOST_TWO, "buy 1 alone; hold 2; increment 1; buy 3 alone -> 59", "velocity"),
        (NO_REPEATS, "buy 5; buy 6 alone; buy 5 elsewhere alone; buy 5 alone -> 59", "repeat"),
        (NO_REPEATS, "buy 5; reverse; buy 5 alone; buy 5 alone -> 59", "repeat"),
    ],
)
def test_the_last_request_is_declined_and_its_event_says_why(changes, script, why):
    memory = Memory(program_with(**changes), meal=200)
    *_, decline = play(memory, memory.holder, script)
    event = memory.last("decline")
    key = "fraud" if "fraud" in changes else "limit"
    assert (event.reason, event.details[key]) == (decline["code"], why)
    assert memory.damage() == []


def test_a_new_limit_counts_what_was_spent_before_it():
    memory = Memory(meal=200)
    play(memory, memory.holder, "buy 45")
    memory.set_program(**limits(month_amount=50))
    play(memory, memory.holder, "buy 6 alone -> 61; buy 5")


@pytest.mark.parametrize(
    ("changes", "code", "why"),
    [
        (limits(day_amount=79), "61", {"limit": "day_amount"}),
        (limits(day_count=7), "65", {"limit": "day_count"}),
        ({"fraud": {"velocity": {"count": 7, "seconds": 600}}}, "59", {"fraud": "velocity"}),
    ],
)
def test_limits_hold_exactly_in_a_race_and_the_feed_says_why(issuer, changes, code, why):
    holder = issuer.give(issuer.holder(), meal=10_000)
    expect(issuer.set_program(**changes), 200)
    answers = at_once([partial(issuer.buy, holder.card, 10)] * 60)
    assert Counter(answer.json()["response_code"] for answer in answers) == {"00": 7, code: 53}
    feed = issuer.get(f"/v1/wallets/{holder.wallet}/events", type="decline", limit=1)
    assert expect(feed, 200)["data"][0]["details"] == why


def test_an_increment_is_no_further_purchase_of_the_month():
    memory = Memory(program_with(**limits(month_count=1)), meal=200)
    play(memory, memory.holder, "hold 1; increment 1; buy 1 alone -> 65")


def test_the_largest_velocity_rule_counts_exactly():
    rule = {"count": MAX_RECENT, "seconds": 600}
    memory = Memory(program_with(fraud={"velocity": rule}), meal=200)
    play(memory, memory.holder, "buy 1 alone; " * MAX_RECENT + "buy 1 alone -> 59")
