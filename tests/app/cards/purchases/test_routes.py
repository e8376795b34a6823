"""Card messages through HTTP and SQL. `test_lifecycle.py` has the rules themselves."""

import pytest

from app.books.history import WalletRange, long_transaction
from app.books.verify.checking import check_range
from app.platform.ids import WALLET
from sharding.connections import connect
from tests.app.cards.purchases.script import play
from tests.app.cards.purchases.test_lifecycle import RULES, START, expected
from tests.support.client import every_row, expect, faulty_fields

# Each makes the database store, load or sum something in a way of its own.
THROUGH_THE_DATABASE = [
    # A compact row, which SQL expands for each kind of follow-up.
    "an increment of a purchase is paid",
    "and adds its tip",
    "it posts the difference",
    "a capture that shares an id still posts",
    "an excess goes to suspense",
    "an approval sent again as an advice",
    # Whole positions, debt and declines.
    "a partial one, with what was approved",
    "a verification moves nothing",
    "a tip past all money",
    "but not what the capture released",
    "of the later of two",
    # Rows that exist before their message comes.
    "an early full reversal declines",
    "until its purchase",
    "also early",
    # Rows that only a second load finds.
    "even if another refund came before it",
    "or a declined increment",
    "and with one id for their follow-ups",
    "new credentials still get repeats",
    "an admin's purchase is anyone's",
    "an admin's follow-up looks on its card first",
    # The query that sums what a merchant was paid.
    "an unlinked refund needs a pocket that paid its merchant",
    "and gets no more than that",
    "which leaves that pocket its money to pay with",
]


@pytest.fixture
def holder(api):
    return api.give(api.holder(), **START)


@pytest.mark.both_engines
def test_the_rules_hold_through_the_database_and_verify(api):
    employer, wallets = api.employer(), []
    for name in THROUGH_THE_DATABASE:
        script, changes = RULES[name]
        holder = api.give(api.holder(employer), **START)
        play(api, holder, script)
        assert api.books(holder.wallet) == expected(changes), name
        wallets.append(WALLET.parse(holder.wallet))
    with connect(api.database.service_url) as connection, long_transaction(connection):
        for name, wallet in zip(THROUGH_THE_DATABASE, wallets, strict=True):
            [checked] = check_range(connection, WalletRange(wallet, wallet), None, deep=True)
            assert checked.damage == [], name


def test_the_statement_and_the_feed_list_each_message_of_a_purchase(api, holder):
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
        ("reversals", {"original_external_id": "p", "original_type": "hold"}, "original_type"),
        ("chargebacks", {"original_external_id": "p"}, "amount"),
    ],
)
def test_a_malformed_message_names_its_field(api, endpoint, fields, field):
    assert faulty_fields(api.send(endpoint, "card", **fields)) == [field]
