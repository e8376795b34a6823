from uuid import UUID

import pytest

from app.books.corrections.rules import NoteReturn, TakeBackFunding
from app.employers.funding.ids import in_transit
from app.employers.funding.rules import Credit
from app.ledger.commands import PositionKey
from app.ledger.suspense import MAX_ITEMS
from tests.app.cards.purchases.script import parse_books, play
from tests.support.client import expect, faulty_fields, legs_between
from tests.support.memory import Memory, MemoryEmployer, legs_of

MEAL = "pocket:meal:available"


@pytest.fixture
def memory():
    return Memory(meal=100, free=50)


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
def test_a_reversal_undoes_what_is_left_of_a_transaction_once(memory, before, kind, after, books):
    play(memory, memory.holder, before, "p")
    mistake = memory.last(kind)
    expect(memory.undo(mistake), 201)
    assert expect(memory.undo(mistake), 409)["code"] == "already_reversed"
    if after:
        play(memory, memory.holder, after, "p")
    assert memory.books() == parse_books(books)
    assert sum(memory.suspense().values()) == parse_books(books).get("suspense", 0)
    assert memory.damage() == []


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
def test_a_refused_reversal_moves_nothing(memory, script, kind, status, code):
    play(memory, memory.holder, script)
    books = memory.books()
    assert expect(memory.undo(memory.last(kind)), status)["code"] == code
    assert memory.books() == books


@pytest.mark.parametrize(
    ("debit", "credit", "amount", "status", "field"),
    [
        (MEAL, "fees", 101, 422, None),
        ("fees", "pocket:meal:owed", 1, 422, None),
        ("bank", "pocket:nothing:available", 1, 400, "legs.1.account"),
        (MEAL, MEAL, 1, 400, "legs"),
    ],
)
def test_a_refused_adjustment_moves_nothing(memory, debit, credit, amount, status, field):
    answer = memory.adjust(debit, credit, amount)
    assert answer.status_code == status
    assert not field or faulty_fields(answer) == [field]
    assert memory.books() == {"meal": 100, "free": 50}


def test_an_adjustment_must_balance(memory):
    sides = [("bank", "debit", 5), (MEAL, "credit", 6)]
    legs = [dict(zip(("account", "side", "amount"), leg, strict=True)) for leg in sides]
    assert faulty_fields(memory.adjust("bank", MEAL, 1, legs=legs)) == ["legs"]


def test_suspense_is_cleared_by_name_or_else_oldest_first(memory):
    for name in "abc":
        play(memory, memory.holder, "refund 10", name)
    mistyped = memory.adjust("suspense", "bank", 4, original_external_id="d")
    assert faulty_fields(mistyped) == ["original_external_id"]
    expect(memory.adjust("suspense", "bank", 4, original_external_id="c"), 201)
    expect(memory.adjust("suspense", "bank", 13), 201)
    assert memory.suspense() == {"b": 7, "c": 6}
    expect(memory.adjust("suspense", "bank", 13), 201)
    assert memory.suspense() == {}


def test_a_cleared_refund_is_not_paid_again_when_its_capture_comes(memory):
    play(memory, memory.holder, "refund 30", "p")
    expect(memory.adjust("suspense", MEAL, 20), 201)
    play(memory, memory.holder, "capture 40", "p")
    assert memory.books() == {"meal": 90, "free": 50, "shop": 10}
    play(memory, memory.holder, "chargeback 30", "p")
    assert memory.wallet.balances == {"meal": 100, "free": 50}


@pytest.mark.parametrize("script", ["refund 30", "refund 30 alone"])
def test_a_cleared_refund_cannot_be_reversed_too(memory, script):
    play(memory, memory.holder, script)
    expect(memory.adjust("suspense", "merchant:shop:payable", 30), 201)
    assert expect(memory.undo(memory.last("refund")), 409)["code"] == "not_reversible"


def test_suspense_past_its_limit_of_items_is_summed(memory):
    play(memory, memory.holder, ";".join(["refund 1 alone"] * (MAX_ITEMS + 3)))
    items = memory.suspense()
    assert (len(items), items[""]) == (MAX_ITEMS + 1, 3)


def test_reversed_funding_waits_in_transit_until_the_employer_has_it_back(memory):
    order, employer = UUID(int=3), MemoryEmployer()
    memory.run(Credit, order_id=order, pocket="food", amount=30)
    funding = memory.last("funding")
    expect(memory.undo(funding), 201)
    assert legs_of(memory.events[-1]) == {"pocket:food:available": 30, in_transit(order): -30}
    [due] = [row for row in memory.rows if row.due_at]

    employer.run(TakeBackFunding, account=in_transit(order), amount=30)
    assert legs_of(employer.events[-1]) == {in_transit(order): 30, "employer:prefunded": -30}
    key = PositionKey(due.scope, due.external_id)
    memory.run(NoteReturn, position_key=key, sequence=funding.sequence)
    assert not any(row.due_at for row in memory.rows)
    assert expect(memory.undo(funding), 409)["code"] == "already_reversed"
    assert memory.damage() == []


def test_an_employers_deposit_can_be_reversed_but_its_wallet_takes_no_adjustment():
    employer = MemoryEmployer(prefunded=100)
    employer.deposit(7)
    expect(employer.undo(employer.last("deposit")), 201)
    assert employer.available == 100
    expect(employer.adjust("bank", "fees", 1), 404)


def test_a_capture_posts_in_full_once_the_voided_one_is_reversed(memory):
    play(memory, memory.holder, "buy 40; capture 40 #c", "p")
    expect(memory.undo(memory.last("purchase")), 201)
    play(memory, memory.holder, "reverse @c -> no_effect; capture 30", "p")
    assert memory.books() == {"meal": 70, "free": 50, "shop": 30}


def test_a_cleared_chargeback_cannot_be_reversed_too(memory):
    play(memory, memory.holder, "chargeback 30")
    expect(memory.adjust("suspense", "bank", 30), 201)
    assert expect(memory.undo(memory.last("chargeback")), 409)["code"] == "not_reversible"


def test_a_credit_repays_only_the_debt_that_its_adjustment_leaves(memory):
    play(memory, memory.holder, "capture 170 first")
    legs = legs_between("corrections", "pocket:meal:owed", 15) + legs_between("bank", MEAL, 30)
    expect(memory.adjust("bank", MEAL, 1, legs=legs), 201)
    assert memory.wallet.balances == {"meal": 25}
