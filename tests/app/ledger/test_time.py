"""Rules that depend on the clock, through the pure part of the write path."""

from datetime import datetime, timedelta
from uuid import uuid4

import pytest

from app.employers.funding.rules import Credit
from tests.support.memory import NOW, Memory, MemoryWallet, program_with


def test_an_effect_is_never_stamped_before_its_cause():
    memory, ordered_at = MemoryWallet(), NOW + timedelta(seconds=1)
    memory.run(Credit, order_id=uuid4(), pocket="free", amount=1, not_before=ordered_at)
    assert [event.created_at for event in memory.events] == [ordered_at]


def codes(rules, steps):
    """Each step is a time in São Paulo, an amount (None to reverse), and its purchase."""
    began = datetime.fromisoformat("2027-01-01T00:00Z")
    memory, found = Memory(program_with(**rules), began, free=1_000), []
    for time, amount, purchase in steps:
        memory.set_time(datetime.fromisoformat(f"2027-{time}-03:00"))
        if amount:
            answer = memory.send("authorizations", "card", external_id=purchase, amount=amount)
        else:
            answer = memory.send("reversals", "card", original_external_id=purchase)
        found.append(answer.json().get("response_code", "--"))
    return " ".join(found)


@pytest.mark.parametrize(
    ("rules", "steps", "expected"),
    [
        # The day turns at midnight in São Paulo, and not at 21:00, when it does in UTC.
        (
            {"limits": {"day_amount": 50}},
            [("01-10T20:00", 50, "a"), ("01-10T23:59", 1, "b"), ("01-11T00:00", 50, "c")],
            "00 61 00",
        ),
        (
            {"limits": {"month_count": 1}},
            [("01-10T12:00", 1, "a"), ("01-31T23:59", 1, "b"), ("02-01T00:00", 1, "c")],
            "00 65 00",
        ),
        # Yesterday's purchase gives its share back to the month, and not to today.
        (
            {"limits": {"day_amount": 50, "month_amount": 100}},
            [
                *[("01-10T12:00", 50, "a"), ("01-11T12:00", 50, "b"), ("01-11T12:01", None, "a")],
                *[("01-11T12:02", 1, "c"), ("01-12T12:00", 50, "d"), ("01-13T12:00", 1, "e")],
            ],
            "00 00 -- 61 00 61",
        ),
        (
            {"limits": {"month_amount": 50}},
            [
                *[("01-31T12:00", 50, "a"), ("02-01T12:00", 50, "b"), ("02-01T12:01", None, "a")],
                ("02-01T12:02", 1, "c"),
            ],
            "00 00 -- 61",
        ),
        (
            {"fraud": {"velocity": {"count": 1, "seconds": 60}, "repeat": {"seconds": 180}}},
            [
                *[("01-10T12:00", 5, "a"), ("01-10T12:00:59", 6, "b"), ("01-10T12:01", 6, "c")],
                *[("01-10T12:02:59", 5, "d"), ("01-10T12:03", 5, "e")],
            ],
            "00 59 00 59 00",
        ),
        # The first purchase met a clock that was weeks ahead. It counts for the day it was made.
        (
            {"limits": {"day_amount": 50, "month_amount": 120}},
            [
                *[("02-05T12:00", 10, "a"), ("01-10T12:00", 41, "b"), ("01-10T12:01", 40, "c")],
                *[("01-10T12:02", None, "a"), ("01-10T12:03", 11, "d"), ("01-10T12:04", 10, "e")],
                *[("01-11T12:00", 50, "f"), ("01-12T12:00", 21, "g"), ("02-01T12:00", 50, "h")],
            ],
            "00 61 00 -- 61 00 00 61 00",
        ),
        (
            {"fraud": {"velocity": {"count": 1, "seconds": 60}}},
            [
                *[("01-10T13:00", 5, "a"), ("01-10T12:02", 6, "b"), ("01-10T12:02:30", 7, "c")],
                ("01-10T12:03", 8, "d"),
            ],
            "00 00 59 00",
        ),
    ],
)
def test_limits_and_fraud_rules_follow_the_clock(rules, steps, expected):
    assert codes(rules, steps) == expected
