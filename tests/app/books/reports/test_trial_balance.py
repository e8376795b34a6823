from functools import partial

import pytest

from tests.support.client import at_once, expect, new_id

PATH = "/v1/reports/trial-balance"


def totals(report):
    return {a["account"]: (a["debits"], a["credits"], a["balance"]) for a in report["accounts"]}


@pytest.mark.both_engines
def test_a_merchant_is_summed_over_all_wallets_up_to_an_instant(api):
    merchant, employer = new_id(), api.employer(400)
    holders = [api.holder(employer) for _ in range(4)]
    items = [{"wallet_id": holder.wallet, "pocket": "meal", "amount": 100} for holder in holders]
    order = api.completed(employer, api.order(employer, items).json()["id"])["id"]
    purchases = [api.buy(holder.card, 30, merchant_id=merchant).json() for holder in holders]
    second = api.get(f"/v1/transactions/{purchases[1]['transaction_id']}").json()["created_at"]

    for query, payable in [({}, 120), ({"at": second}, 60)]:
        report = expect(api.get(PATH, **query), 200)
        assert totals(report)[f"merchant:{merchant}:payable"] == (0, payable, payable)
        assert totals(report)[f"in_transit:{order}"] == (400, 400, 0)
        assert report["debits"] == report["credits"] == sum(a["debits"] for a in report["accounts"])


def test_before_anything_happened_the_books_are_empty(api):
    api.employer(1)
    report = expect(api.get(PATH, at="2001-01-01T00:00:00+23:00"), 200)
    assert report == {"debits": 0, "credits": 0, "accounts": []}


@pytest.mark.both_engines
def test_the_books_balance_while_purchases_commit(api):
    holder = api.give(api.holder(), meal=1_000)
    answers = at_once([partial(api.get, PATH)] * 3 + [partial(api.buy, holder.card, 1)] * 20)
    for report in (expect(answer, 200) for answer in answers[:3]):
        assert report["debits"] == report["credits"] > 0
