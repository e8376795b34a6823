from uuid import UUID

import pytest

from app.books.repair.rules import PayForLostOrder
from app.employers.funding.ids import ORDER, in_transit
from app.employers.funding.rules import (
    PAGE_ITEMS,
    Credit,
    DryRunOrder,
    LostOrderPayment,
    NamedCredit,
    OrderContents,
    PlaceOrder,
)
from app.ledger.commands import Request
from app.platform.fields import MAX_AMOUNT
from tests.app.cards.purchases.script import parse_books, play
from tests.support.client import expect, faulty_fields
from tests.support.memory import EMPLOYER_ID, WALLET_ID, Memory, MemoryEmployer, legs_of

ORDER_ID = ORDER.derive(EMPLOYER_ID, "may")


def item(amount=1, pocket="meal", wallet_id=WALLET_ID):
    return NamedCredit(wallet_id, pocket, amount, "cpf", "52998224725")


def place(employer, items, external_id="may", command=PlaceOrder):
    contents = OrderContents()
    for first in range(0, len(items), PAGE_ITEMS):
        contents.add_page(items[first : first + PAGE_ITEMS])
    request = Request("funding_order", external_id, contents.fingerprint)
    key = LostOrderPayment.key(ORDER.derive(EMPLOYER_ID, external_id))
    order = {"external_id": external_id, "contents": contents}
    return employer.run(command, request=request, position_key=key, **order)


def test_an_order_reserves_its_total_and_leaves_its_pages_for_the_worker():
    employer = MemoryEmployer(prefunded=1_000)
    order = expect(place(employer, [item()] * PAGE_ITEMS + [item(7, "food")]), 202)
    assert order == {"id": ORDER.format(ORDER_ID), "status": "pending", "total": 507}
    assert legs_of(employer.events[-1]) == {"employer:prefunded": 507, in_transit(ORDER_ID): -507}
    pages = employer.batch.attachments["funding_pages"]
    assert [(page["first_item"], page["total"]) for page in pages] == [(0, 500), (500, 7)]
    assert (employer.available, employer.damage()) == (493, [])


def test_a_decline_stands_even_after_the_money_arrives():
    employer = MemoryEmployer(prefunded=99)
    assert expect(place(employer, [item(100)], "first"), 422)["code"] == "insufficient_funds"
    employer.deposit(1)
    expect(place(employer, [item(100)], "first"), 422)
    expect(place(employer, [item(100)], "second"), 202)


@pytest.mark.parametrize(
    ("faulty", "field"), [(item(pocket="beer"), "pocket"), (item(wallet_id=None), "cpf")]
)
def test_the_first_hundred_faults_are_named_and_use_up_no_id(faulty, field):
    employer = MemoryEmployer(prefunded=10_000)
    items = [item() if n % 10 else faulty for n in range(1_500)]
    assert faulty_fields(place(employer, items)) == [
        f"items.{n}.{field}" for n in range(0, 1_000, 10)
    ]
    expect(place(employer, [item()]), 202)


def test_an_orders_total_may_be_the_largest_amount_and_no_more():
    employer = MemoryEmployer(prefunded=MAX_AMOUNT)
    assert faulty_fields(place(employer, [item(MAX_AMOUNT), item(1)])) == ["items"]
    expect(place(employer, [item(MAX_AMOUNT)]), 202)


@pytest.mark.parametrize(("amount", "status"), [(100, 202), (101, 422)])
def test_a_dry_run_gets_the_real_answer_and_stores_nothing(amount, status):
    employer = MemoryEmployer(prefunded=100)
    version = employer.wallet.version
    tried = expect(place(employer, [item(amount)], command=DryRunOrder), status)
    assert (employer.wallet.version, employer.rows) == (version, [])
    assert place(employer, [item(amount)]).json() == tried


@pytest.mark.parametrize(
    ("script", "pocket", "books"),
    [
        ("buy 0", "meal", "meal=50"),
        ("capture 20 first", "meal", "meal=30 shop=20"),
        ("capture 70 first", "meal", "meal:owed=20 shop=70"),
        ("buy 0", "removed", "suspense=50"),
    ],
)
def test_a_credit_repays_debt_first_and_needs_its_pocket(script, pocket, books):
    memory = Memory()
    play(memory, memory.holder, script)
    memory.run(Credit, order_id=ORDER_ID, pocket=pocket, amount=50)
    assert memory.books() == parse_books(books)
    assert legs_of(memory.events[-1])[in_transit(ORDER_ID)] == 50


def test_the_fingerprint_of_stored_orders_stays_the_same():
    """Or a repeat of an order from an earlier release would get 409."""
    contents, wallet = OrderContents(), UUID(int=7)
    contents.add_page([NamedCredit(wallet, "meal", 80_000, "cpf", "52998224725")])
    contents.add_page([NamedCredit(wallet, "free", 1, "wallet_id", wallet)])
    assert str(contents.fingerprint) == "915386d0-dce0-caef-d176-107b38f383cb"


def test_a_lost_order_that_is_placed_again_is_paid_for_once():
    employer = MemoryEmployer(prefunded=60)
    key = LostOrderPayment.key(ORDER_ID)
    employer.run(PayForLostOrder, position_key=key, order_id=ORDER_ID, amount=80)
    assert (employer.available, employer.books()["unrecovered"]) == (0, -20)
    # This refusal leaves the id free.
    expect(place(employer, [item(100)]), 422)
    employer.deposit(40)
    expect(place(employer, [item(100)]), 202)
    assert (employer.books(), employer.damage()) == ({}, [])
