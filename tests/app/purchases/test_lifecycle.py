"""Each rule of a purchase's life, as a row. See `script.py` for how to read one."""

import itertools

import pytest

from app.purchases.schemas import Approval
from tests.app.purchases.script import parse_books, play
from tests.support.client import every_row, expect, faulty_fields

START = {"meal": 100, "food": 30, "free": 50}

# The messages, and then the accounts that differ from the start.
RULES = {
    "a purchase draws on its pocket": ("buy 40", "meal=60 shop=40"),
    "the rest comes from free": ("buy 120", "meal=0 free=30 shop=120"),
    "pockets are drawn on in order": ("buy 140 bakery", "meal=0 food=0 free=40 shop=140"),
    "another MCC has only free": ("buy 51 cinema alone -> 51; buy 50 cinema", "free=0 shop=50"),
    "too little takes nothing": ("buy 151 -> 51", ""),
    "a partial approval takes all": ("buy 200 partial -> 10", "meal=0 free=0 shop=150"),
    "no partial approval of nothing": (
        "buy 150 alone; buy 9 partial -> 51",
        "meal=0 free=0 shop=150",
    ),
    "a partial hold": ("hold 200 partial -> 10; reverse 60", "meal=10 meal:held=90"),
    "a verification moves nothing": ("buy 0; blocked; buy 0 alone -> 62", ""),
    "a hold": ("hold 120", "meal=0 free=30 meal:held=100 free:held=20"),
    "an increment adds to the hold": ("hold 40; increment 20", "meal=40 meal:held=60"),
    "a declined increment leaves it": ("hold 40; increment 200 -> 51", "meal=60 meal:held=40"),
    "a block stops an increment": ("hold 40; blocked; increment 1 -> 62", "meal=60 meal:held=40"),
    "an increment of a purchase is paid": ("buy 40; increment 20 held", "meal=40 shop=60"),
    "the final capture releases the rest": ("hold 120; capture 70", "meal=30 shop=70"),
    "a partial capture keeps it": ("hold 90; capture 70 partly", "meal=10 meal:held=20 shop=70"),
    "several captures": ("hold 90; capture 30 partly; capture 20", "meal=50 shop=50"),
    "a tip": ("hold 100; capture 110", "meal=0 free=40 shop=110"),
    "a tip past all money": ("hold 150; capture 165", "meal=0 free=0 meal:owed=15 shop=165"),
    "a capture pays its own merchant": ("hold 40; capture 40 elsewhere", "meal=60 other=40"),
    "a capture only confirms a purchase": ("buy 40; capture 40", "meal=60 shop=40"),
    "and adds its tip": ("buy 40; capture 44", "meal=56 shop=44"),
    "a capture with no authorization": ("capture 40 first", "meal=60 shop=40"),
    "on a blocked card": ("blocked; capture 40 first", "meal=60 shop=40"),
    "on a cancelled card": ("cancelled; advise 40 first", "meal=60 shop=40"),
    "after a decline": ("hold 200 -> 51; capture 40", "meal=60 shop=40"),
    "after a reversal": ("hold 40; reverse; capture 40", "meal=60 shop=40"),
    "debt goes to the first pocket": (
        "capture 200 bakery first",
        "meal=0 food=0 free=0 meal:owed=20 shop=200",
    ),
    "or to free": ("capture 60 cinema first", "free=0 free:owed=10 shop=60"),
    "a credit repays debt": ("capture 170 first; fund 50 meal", "meal=30 free=0 shop=170"),
    "but not another pocket's": (
        "capture 170 first; fund 5 free",
        "meal=0 free=5 meal:owed=20 shop=170",
    ),
    "a release repays debt too": ("hold 150; capture 20 alone; reverse", "meal=80 shop=20"),
    "an advice doesn't debit twice": ("buy 40; advise 40", "meal=60 shop=40"),
    "it posts the difference": ("buy 40; advise 55", "meal=45 shop=55"),
    "in either direction": ("buy 120; advise 90", "meal=10 shop=90"),
    "down to nothing": ("buy 120; advise 0", ""),
    "it overrides a decline": ("buy 170 -> 51; advise 170", "meal=0 free=0 meal:owed=20 shop=170"),
    "it absorbs a late original": ("advise 150; blocked; buy 150", "meal=0 free=0 shop=150"),
    "but not more than it stated": ("buy 40; advise 40; increment 5 -> 12", "meal=60 shop=40"),
    "an advice of a hold": ("hold 40; advise 55 held", "meal=45 meal:held=55"),
    "an advice completes a hold": ("hold 40; advise 35; capture 35", "meal=65 shop=35"),
    "a first advice can be incremented": (
        "advise 40 first held; increment 5",
        "meal=55 meal:held=45",
    ),
    "an advice of a lone capture": ("capture 40 first; advise 55", "meal=45 shop=55"),
    "or one that lowers it": ("advise 25; capture 40 first", "meal=75 shop=25"),
    "an advice of nothing approves nothing": ("advise 0; buy 40 -> 12", ""),
    "a late increment must be affordable": (
        "hold 40; capture 40; increment 111 -> 51; increment 110",
        "meal=60 shop=40",
    ),
    "a capture that shares an id still posts": (
        "buy 9; reverse; capture 40 first",
        "meal=60 shop=40",
    ),
    "a full reversal": ("buy 120; reverse", ""),
    "of a hold": ("hold 120; reverse", ""),
    "of a capture that began the purchase": ("capture 120 first; reverse", ""),
    "a partial one frees the last pocket first": ("buy 120; reverse 30", "meal=10 shop=90"),
    "never more than was taken": ("buy 40; reverse 30; reverse 30; reverse", ""),
    "nor what was captured": ("hold 90; capture 30 partly; reverse", "meal=70 shop=30"),
    "nor what was refunded": ("buy 40; refund 15; reverse", "shop=-15 suspense=15"),
    "reversing a decline moves nothing": ("buy 200 -> 51; reverse", ""),
    "an early full reversal declines": ("reverse; buy 40 -> 12", ""),
    "also if it names the amount": ("reverse 40; hold 40 -> 12", ""),
    "an early partial one is remembered": ("reverse 15; buy 40", "meal=75 shop=25"),
    "a refund goes to the last pocket first": ("buy 120; refund 25", "meal=5 shop=95"),
    "even after a top-up": ("buy 120; fund 70 meal; refund 10", "meal=70 free=40 shop=110"),
    "and whatever its own MCC": ("buy 40; refund 40 cinema", ""),
    "it repays debt first": ("capture 170 first; refund 30", "meal=0 free=10 shop=140"),
    "a chargeback is like it": ("buy 120 elsewhere; chargeback 25", "meal=5 other=95"),
    "an excess goes to suspense": ("buy 40; refund 30; chargeback 30", "shop=-20 suspense=20"),
    "as does a refund after a reversal": ("buy 40; reverse; refund 40", "shop=-40 suspense=40"),
    "an unlinked refund": ("buy 40; refund 30 alone", "meal=90 shop=10"),
    "is bound by what its pocket paid": ("buy 40; refund 50 alone", "shop=-10 suspense=10"),
    "so meal never becomes free": ("buy 40; refund 40 cinema alone", "meal=60 suspense=40"),
    "a hold has paid nothing": (
        "hold 40; refund 9 alone",
        "meal=60 meal:held=40 shop=-9 suspense=9",
    ),
    "nothing comes back twice": ("buy 40; refund 40 alone; refund 40", "shop=-40 suspense=40"),
    "not by a reversal either": ("buy 40; refund 30 alone; reverse", "shop=-30 suspense=30"),
    "an early refund waits": ("hold 40; refund 15", "meal=60 meal:held=40 shop=-15 suspense=15"),
    "until its capture": ("hold 40; refund 15; capture 40", "meal=75 shop=25"),
    "an early chargeback has no merchant": (
        "chargeback 15",
        "unmatched_chargebacks=-15 suspense=15",
    ),
    "until its purchase": ("chargeback 15; buy 40", "meal=75 shop=25"),
    "a hold after its final capture": ("capture 150; hold 150", "meal=0 free=0 shop=150"),
}

# Money suffices, so every order must end like the one written.
ANY_ORDER = [
    "hold 90; increment 30; capture 50 partly; refund 20",
    "hold 120; capture 50 partly; capture 60; chargeback 25",
    "buy 110; increment 20; reverse 15; refund 40",
    "hold 80; advise 120 held; reverse 10; capture 105 partly",
    "hold 100; increment 30; reverse 100; capture 10 partly",
    "buy 70; reverse; capture 20; refund 30",
]


def expected(changes):
    return {name: amount for name, amount in (START | parse_books(changes)).items() if amount}


@pytest.fixture
def holder(api):
    return api.give(api.holder(), **START)


@pytest.mark.parametrize(("script", "changes"), RULES.values(), ids=RULES)
def test_rule(api, holder, script, changes):
    play(api, holder, script)
    books = api.books(holder.wallet)
    assert books == expected(changes)
    for part, suffix in [("available", ""), ("held", ":held"), ("owed", ":owed")]:
        stored = {pocket + suffix: n for pocket, n in api.balances(holder, part).items()}
        assert stored == {p + suffix: books[p + suffix] for p in START if p + suffix in books}


@pytest.mark.parametrize("script", ANY_ORDER)
def test_every_order_ends_the_same(postgres_api, script):
    api, employer, endings = postgres_api, postgres_api.employer(), {}
    for steps in itertools.permutations(script.split("; ")):
        holder = api.give(api.holder(employer), **START)
        for step in steps:
            try:
                play(api, holder, step, "purchase")
            except AssertionError as error:
                if "already_reversed" not in str(error):
                    raise
        endings[steps] = api.books(holder.wallet)
    assert endings == dict.fromkeys(endings, endings[tuple(script.split("; "))])


def test_an_approval_says_what_it_took(api, holder):
    whole, partial = play(api, holder, "buy 110 alone; buy 99 bakery partial -> 10")
    assert Approval.model_validate(whole).model_dump() == whole
    assert whole["pockets"] == [{"pocket": "meal", "amount": 100}, {"pocket": "free", "amount": 10}]
    assert (whole["approved_amount"], partial["approved_amount"]) == (110, 70)
    assert [drawn["pocket"] for drawn in partial["pockets"]] == ["food", "free"]


def test_the_statement_tells_the_story(api, holder):
    play(api, holder, "hold 60; reverse 10; capture 45; refund 5; chargeback 7; buy 0 alone", "p")
    lines = list(every_row(api, f"/v1/wallets/{holder.wallet}/statement"))[: -len(START)]
    assert [(line["type"], line["amount"]) for line in reversed(lines)] == [
        ("hold", -60),
        ("reversal", 10),
        ("capture", 5),
        ("refund", 5),
        ("chargeback", 7),
    ]
    story = every_row(
        api, f"/v1/wallets/{holder.wallet}/events", external_id="p", order="newest", limit=2
    )
    assert [event["sequence"] for event in story] == [line["sequence"] for line in lines]


def test_a_follow_up_that_moves_nothing_still_has_a_transaction(api, holder):
    [answer] = play(api, holder, "reverse")
    assert expect(api.get(f"/v1/transactions/{answer['transaction_id']}"), 200)["legs"] == []


@pytest.mark.parametrize(
    ("endpoint", "fields", "field"),
    [
        ("authorizations", {"amount": -1}, "amount"),
        ("authorizations", {"amount": 1, "capture": "false"}, "capture"),
        ("captures", {"amount": 0}, "amount"),
        ("refunds", {"amount": 1.0}, "amount"),
        ("reversals", {}, "original_external_id"),
        ("reversals", {"original_external_id": "p", "amount": 0}, "amount"),
        ("chargebacks", {"original_external_id": "p"}, "amount"),
    ],
)
def test_a_malformed_message_names_its_field(postgres_api, endpoint, fields, field):
    assert faulty_fields(postgres_api.send(endpoint, "card", **fields)) == [field]
