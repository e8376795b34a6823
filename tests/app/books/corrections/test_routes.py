from functools import partial

import pytest

from app.books.corrections import service
from app.books.corrections.schemas import Correction
from app.cards.ids import CARD
from app.ledger.commands import Origin
from app.platform.ids import WALLET, parse_transaction_id
from sharding.batching import UnavailableError
from tests.app.cards.purchases.script import parse_books, play
from tests.support.client import at_once, every_row, expect, faulty_fields, new_id
from tests.support.deployment import eventually

MEAL = "pocket:meal:available"


@pytest.fixture
def holder(api):
    return api.give(api.holder(), meal=100, free=50)


def undo(api, transaction, token=None):
    path = f"/v1/transactions/{transaction}/reversal"
    return api.post(path, token, external_id=new_id(), reason="Ticket 7")


def last(api, holder, kind):
    page = api.get(f"/v1/wallets/{holder.wallet}/events", type=kind, order="newest", limit=1)
    return expect(page, 200)["data"][0]["transaction_id"]


def waiting(api, wallet):
    rows = [row for row in every_row(api, "/v1/suspense", limit=50) if row["wallet_id"] == wallet]
    return {item["external_id"]: item["amount"] for row in rows for item in row["items"]}


@pytest.mark.both_engines
@pytest.mark.parametrize(
    ("before", "kind", "after", "books"),
    [
        ("buy 40", "purchase", "refund 40", "meal=100 free=50 shop=-40 suspense=40"),
        ("buy 30 by:a; buy 20 by:b on:2", "purchase", "reverse by:a", "meal=100 free=50"),
        ("hold 40; capture 45 #c", "capture", "reverse @c", "meal=60 meal:held=40 free=50"),
        ("fund 5 food", "adjustment", "buy 51 market -> 51", "meal=100 free=50"),
    ],
)
def test_a_stored_transaction_is_reversed_once(api, holder, before, kind, after, books):
    play(api, holder, before, "p")
    mistake = last(api, holder, kind)
    expect(undo(api, mistake), 201)
    assert expect(undo(api, mistake), 409)["code"] == "already_reversed"
    play(api, holder, after, "p")
    assert api.books(holder.wallet) == parse_books(books)
    assert sum(waiting(api, holder.wallet).values()) == parse_books(books).get("suspense", 0)


def test_of_many_reversals_at_once_one_happens_and_names_its_actor_and_reason(api, holder):
    [sale] = play(api, holder, "buy 40")
    token = api.deployment.token("admin", "support-3")
    answers = at_once([partial(undo, api, sale["transaction_id"], token)] * 20)
    [done] = [answer.json() for answer in answers if answer.status_code != 409]
    event = expect(api.get(f"/v1/transactions/{done['transaction_id']}"), 200)
    assert (event["type"], event["actor"], event["reason"]) == ("reversal", "support-3", "Ticket 7")
    assert event["details"]["reverses"] == sale["transaction_id"]
    assert api.balances(holder) == {"meal": 100, "free": 50}


def prefunded(api, holder):
    return expect(api.get(f"/v1/employers/{holder.employer}"), 200)["available"]


@pytest.mark.both_engines
def test_reversed_funding_returns_to_the_employer_and_a_reversed_deposit_to_the_bank(api):
    holder = api.holder(meal=100)
    deposit = api.deposit(holder.employer, 7)["transaction_id"]
    expect(undo(api, last(api, holder, "funding")), 201)
    assert (api.balances(holder), prefunded(api, holder)) == ({}, 107)
    expect(undo(api, deposit), 201)
    assert prefunded(api, holder) == 100


def test_the_worker_returns_funding_that_a_failure_left_in_transit(api, monkeypatch):
    holder = api.holder(meal=100)
    key = parse_transaction_id(last(api, holder, "funding"))

    async def fail(*_):
        raise UnavailableError

    async def reverse(services):
        correction = Correction(external_id="c", reason="r")
        await service.reverse_transaction(services, Origin("a", "c"), *key, correction)

    monkeypatch.setattr(service, "_return_funding", fail)
    api.with_services(reverse)
    due = "SELECT count(*) FROM requests WHERE wallet_id = %s AND due_at IS NOT NULL"
    eventually(lambda: not api.database.value(due, [holder.uuid]), pause=0.25)
    assert (api.balances(holder), prefunded(api, holder)) == ({}, 100)


def test_an_unknown_cards_capture_is_moved_to_its_owner(api, holder):
    card = new_id()
    stray = WALLET.format(CARD.derive(card))
    expect(api.send("captures", card, amount=40), 201)
    expect(api.adjust(holder.wallet, MEAL, "corrections", 40), 201)
    expect(api.adjust(stray, "corrections", "suspense", 40), 201)
    assert (waiting(api, stray), api.balances(holder)) == ({}, {"meal": 60, "free": 50})


@pytest.mark.parametrize("account", ["pocket:meal:held", "employer:prefunded"])
def test_an_adjustment_may_not_name_every_account(api, holder, account):
    assert faulty_fields(api.adjust(holder.wallet, account, MEAL, 1)) == ["legs.0.account"]
    assert api.books(holder.wallet) == {"meal": 100, "free": 50}


def test_suspense_lists_each_item_by_its_id_until_it_is_cleared(api, holder):
    for name in "ab":
        play(api, holder, "refund 10", name)
    expect(api.adjust(holder.wallet, "suspense", "bank", 4, original_external_id="b"), 201)
    assert waiting(api, holder.wallet) == {"a": 10, "b": 6}
    expect(api.adjust(holder.wallet, "suspense", "bank", 16), 201)
    assert waiting(api, holder.wallet) == {}
