from datetime import date, timedelta

import pytest

from app.ledger.commands import PositionKey
from app.merchants.settlement.ids import SETTLEMENT
from app.merchants.settlement.rules import (
    RUN,
    FinishSettlement,
    RequestSettlement,
    Settle,
    SettlementRun,
)
from tests.support.client import expect, faulty_fields
from tests.support.memory import NOW, MemoryWallet, legs_of, program_with


def run_until(seconds):
    """The cut-off is in seconds from now."""
    return SettlementRun(SETTLEMENT.derive(seconds), str(seconds), NOW + timedelta(seconds=seconds))


def settle(merchant, earned, cut_off=-1, last_listed=0):
    """The payout, or None."""
    terms = {"merchant_id": "shop", "oldest_purchase": date(2027, 1, 2), "last_listed": last_listed}
    answer = merchant.run(Settle, run=run_until(cut_off), earned=earned, **terms)
    return answer.json() if answer.text else None


@pytest.mark.parametrize(
    ("fees", "gross", "fee", "pay_by"),
    [
        ({}, 10_000, 360, "2027-01-17"),
        ({}, 1_999, 71, "2027-01-17"),
        ({"merchants": {"shop": 150}}, 66, 0, "2027-01-17"),
        ({"merchants": {"other": 150}, "basis_points": 200}, 10_000, 200, "2027-01-17"),
        ({"payment_days": 7}, 100, 3, "2027-01-09"),
    ],
)
def test_a_payout_is_the_gross_less_a_fee_that_is_rounded_down(fees, gross, fee, pay_by):
    merchant = MemoryWallet(program_with(fees=fees))
    payout = settle(merchant, gross)
    assert [payout[n] for n in ("gross", "fee", "net", "pay_by")] == [
        gross,
        fee,
        gross - fee,
        pay_by,
    ]
    legs = {"merchant:shop:payable": gross, "fees": -fee, "bank": fee - gross}
    assert legs_of(merchant.last("settlement")) == {name: n for name, n in legs.items() if n}
    assert merchant.damage() == []


# Each run is its cut-off, all that the merchant had earned by then, and what it is paid.
RUNS = {
    "a later run pays the difference": [(-9, 100, 100), (-8, 130, 30), (-7, 135, 5)],
    "nothing new pays nothing": [(-9, 100, 100), (-8, 100, None)],
    "refunds carry over": [(-9, 100, 100), (-8, 60, None), (-7, 101, 1)],
    "an earlier cut-off pays nothing, even from before a refund": [(-8, 60, 60), (-9, 100, None)],
    "nor does the same one": [(-8, 60, 60), (-8, 100, None)],
}


@pytest.mark.parametrize("runs", RUNS.values(), ids=RUNS)
def test_runs_in_any_order_pay_once(runs):
    merchant = MemoryWallet()
    for cut_off, earned, gross in runs:
        payout = settle(merchant, earned, cut_off)
        assert (payout and payout["gross"]) == gross


def test_a_wallet_that_has_lost_a_listed_payout_is_not_paid():
    merchant = MemoryWallet()
    first = settle(merchant, 100, -9)
    assert settle(merchant, 130, -8, last_listed=first["sequence"] + 1) is None
    assert settle(merchant, 130, -8, last_listed=first["sequence"])["gross"] == 30


def request(books, run, archived_before=None):
    key = PositionKey(RUN, run.external_id)
    return books.run(RequestSettlement, run=run, position_key=key, archived_before=archived_before)


def test_a_cut_off_may_be_a_minute_ahead_but_not_archived():
    books = MemoryWallet()
    expect(request(books, run_until(60)), 202)
    expect(request(books, run_until(0), archived_before=NOW), 202)
    assert faulty_fields(request(books, run_until(61))) == ["until"]
    assert faulty_fields(request(books, run_until(-1), archived_before=NOW)) == ["until"]


def test_a_run_is_due_from_its_cut_off_until_it_is_finished():
    books, run = MemoryWallet(), run_until(-5)
    assert expect(request(books, run), 202)["status"] == "pending"
    assert [row.due_at for row in books.rows] == [run.until]
    books.run(FinishSettlement, run=run, position_key=PositionKey(RUN, run.external_id))
    assert [row.due_at for row in books.rows] == [None]
    assert books.damage() == []
