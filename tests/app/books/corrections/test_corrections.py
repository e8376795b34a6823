import asyncio
from functools import partial

import pytest

from app.books.corrections import service
from app.books.corrections.schemas import Correction
from app.cards.ids import CARD
from app.ledger.commands import Origin
from app.ledger.services import open_services
from app.ledger.suspense import MAX_ITEMS
from app.platform.ids import WALLET, parse_transaction_id
from app.platform.settings import DatabaseSettings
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


@pytest.mark.parametrize(
    ("before", "kind", "after", "books"),
    [
        ("buy 120", "purchase", "", "meal=100 free=50"),
        ("hold 120", "hold", "", "meal=100 free=50"),
        ("hold 40; increment 20", "hold", "", "meal=60 meal:held=40 free=50"),
        ("hold 40; capture 45", "capture", "", "meal=60 meal:held=40 free=50"),
        ("hold 40; capture 30 partly", "capture", "", "meal=60 meal:held=40 free=50"),
        ("capture 170 first", "capture", "", "meal=100 free=50"),
        ("buy 40; advise 55", "purchase", "", "meal=60 free=50 shop=40"),
        ("buy 40; reverse 10; refund 10", "purchase", "", "meal=100 free=50"),
        ("buy 40", "purchase", "reverse", "meal=100 free=50"),
        ("buy 40", "purchase", "refund 40", "meal=100 free=50 shop=-40 suspense=40"),
        ("buy 40", "purchase", "refund 9 alone", "meal=100 free=50 shop=-9 suspense=9"),
        ("buy 120; refund 30; fund 70 meal", "refund", "", "meal=70 free=30 shop=120"),
        ("buy 40; chargeback 40", "chargeback", "refund 40", "meal=100 free=50"),
        ("chargeback 40", "chargeback", "buy 40", "meal=60 free=50 shop=40"),
        ("buy 40; refund 50 alone", "refund", "", "meal=60 free=50 shop=40"),
        ("buy 40; capture 40", "purchase", "", "meal=100 free=50"),
        ("buy 30; capture 44 elsewhere", "capture", "", "meal=70 free=50 shop=30"),
        (
            "hold 120; capture 50 partly; refund 20",
            "refund",
            "",
            "free=30 free:held=20 meal:held=50 shop=50",
        ),
        ("buy 40; refund 40 alone; refund 9", "refund", "", "meal=100 free=50"),
        ("buy 40; refund 9 #r", "refund", "reverse @r -> no_effect", "meal=60 free=50 shop=40"),
        ("buy 30 by:a; buy 20 by:b on:2", "purchase", "", "meal=70 free=50 shop=30"),
        (
            "buy 50; refund 20 #r",
            "purchase",
            "reverse @r; refund 10 -> suspense",
            "meal=100 free=50 shop=-10 suspense=10",
        ),
        ("fund 5 food", "adjustment", "", "meal=100 free=50"),
    ],
)
def test_a_reversal_undoes_what_is_left_of_a_transaction_once(
    api, holder, before, kind, after, books
):
    play(api, holder, before, "p")
    mistake = last(api, holder, kind)
    expect(undo(api, mistake), 201)
    assert expect(undo(api, mistake), 409)["code"] == "already_reversed"
    if after:
        play(api, holder, after, "p")
    assert api.books(holder.wallet) == parse_books(books)
    assert sum(waiting(api, holder.wallet).values()) == parse_books(books).get("suspense", 0)


@pytest.mark.parametrize(
    ("script", "kind", "status", "code"),
    [
        ("buy 40; reverse", "purchase", 409, "already_reversed"),
        ("buy 40; reverse", "reversal", 409, "not_reversible"),
        ("buy 400 -> 51", "decline", 409, "not_reversible"),
        ("buy 40; refund 9 #r; reverse @r", "refund", 409, "already_reversed"),
        ("buy 101", "adjustment", 422, "insufficient_funds"),
    ],
)
def test_a_refused_reversal_moves_nothing(api, holder, script, kind, status, code):
    play(api, holder, script)
    books = api.books(holder.wallet)
    assert expect(undo(api, last(api, holder, kind)), status)["code"] == code
    assert api.books(holder.wallet) == books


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

    async def reverse():
        settings = DatabaseSettings(database_url=api.database.service_url, timeout_seconds=30)
        async with open_services(settings) as services:
            correction = Correction(external_id="c", reason="r")
            await service.reverse_transaction(services, Origin("a", "c"), *key, correction)

    monkeypatch.setattr(service, "_return_funding", fail)
    asyncio.run(reverse())
    due = "SELECT count(*) FROM requests WHERE wallet_id = %s AND due_at IS NOT NULL"
    eventually(lambda: not api.database.value(due, [holder.uuid]))
    assert (api.balances(holder), prefunded(api, holder)) == ({}, 100)


@pytest.mark.parametrize(
    ("debit", "credit", "amount", "status", "field"),
    [
        (MEAL, "fees", 101, 422, None),
        ("fees", "pocket:meal:owed", 1, 422, None),
        ("bank", "pocket:nothing:available", 1, 400, "legs.1.account"),
        ("pocket:meal:held", MEAL, 1, 400, "legs.0.account"),
        ("employer:prefunded", MEAL, 1, 400, "legs.0.account"),
        (MEAL, MEAL, 1, 400, "legs"),
    ],
)
def test_a_refused_adjustment_moves_nothing(api, holder, debit, credit, amount, status, field):
    answer = api.adjust(holder.wallet, debit, credit, amount)
    assert answer.status_code == status
    assert not field or faulty_fields(answer) == [field]
    assert api.books(holder.wallet) == {"meal": 100, "free": 50}


def test_an_adjustment_must_balance(api, holder):
    sides = [("bank", "debit", 5), (MEAL, "credit", 6)]
    legs = [dict(zip(("account", "side", "amount"), leg, strict=True)) for leg in sides]
    assert faulty_fields(api.adjust(holder.wallet, "bank", MEAL, 1, legs=legs)) == ["legs"]


def test_suspense_is_cleared_by_name_or_else_oldest_first(api, holder):
    for name in "abc":
        play(api, holder, "refund 10", name)
    mistyped = api.adjust(holder.wallet, "suspense", "bank", 4, original_external_id="d")
    assert faulty_fields(mistyped) == ["original_external_id"]
    expect(api.adjust(holder.wallet, "suspense", "bank", 4, original_external_id="c"), 201)
    expect(api.adjust(holder.wallet, "suspense", "bank", 13), 201)
    assert waiting(api, holder.wallet) == {"b": 7, "c": 6}
    expect(api.adjust(holder.wallet, "suspense", "bank", 13), 201)
    assert waiting(api, holder.wallet) == {}


def test_a_cleared_refund_is_not_paid_again_when_its_capture_comes(api, holder):
    play(api, holder, "refund 30", "p")
    expect(api.adjust(holder.wallet, "suspense", MEAL, 20), 201)
    play(api, holder, "capture 40", "p")
    assert api.books(holder.wallet) == {"meal": 90, "free": 50, "shop": 10}
    play(api, holder, "chargeback 30", "p")
    assert api.balances(holder) == {"meal": 100, "free": 50}


@pytest.mark.parametrize("script", ["refund 30", "refund 30 alone"])
def test_a_cleared_refund_cannot_be_reversed_too(api, holder, script):
    play(api, holder, script)
    expect(api.adjust(holder.wallet, "suspense", "merchant:shop:payable", 30), 201)
    assert expect(undo(api, last(api, holder, "refund")), 409)["code"] == "not_reversible"


def test_an_unknown_cards_capture_is_moved_to_its_owner(api, holder):
    card = new_id()
    stray = WALLET.format(CARD.derive(card))
    expect(api.send("captures", card, amount=40), 201)
    expect(api.adjust(holder.wallet, MEAL, "corrections", 40), 201)
    expect(api.adjust(stray, "corrections", "suspense", 40), 201)
    assert (waiting(api, stray), api.balances(holder)) == ({}, {"meal": 60, "free": 50})


def test_suspense_past_its_limit_of_items_is_summed(postgres_api):
    api, holder = postgres_api, postgres_api.holder()
    play(api, holder, ";".join(["refund 1 alone"] * (MAX_ITEMS + 3)))
    items = waiting(api, holder.wallet)
    assert (len(items), items[""]) == (MAX_ITEMS + 1, 3)
