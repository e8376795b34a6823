import pytest

from app.cards.ids import CARD
from app.cards.inquiries.rules import Inquire
from tests.app.cards.purchases.script import parse_books, play
from tests.support.client import every_row, expect, faulty_fields
from tests.support.memory import Memory, program_with


@pytest.mark.parametrize(
    ("program", "asked", "available", "pockets"),
    [
        ({}, {}, 140, "meal=90 free=50"),
        ({}, {"rail": "credit"}, 50, "free=50"),
        ({"fallback": "whole"}, {}, 90, "meal=90 free=50"),
        ({"limits": {"day_amount": 70}}, {}, 60, "meal=90 free=50"),
        ({"limits": {"month_count": 1}}, {}, 0, "meal=90 free=50"),
        ({"merchant_overrides": {"x": "7832"}}, {"merchant_id": "x"}, 50, "free=50"),
        ({"blocked_merchants": ["x"]}, {"merchant_id": "x"}, 0, ""),
        ({}, {"mcc": "6011"}, 0, ""),
        ({"allow_cash": True}, {"mcc": "6011"}, 50, "free=50"),
    ],
)
def test_it_tells_the_largest_purchase_that_would_be_approved(program, asked, available, pockets):
    wallet = Memory(program_with(**program), meal=100, food=30, free=50)
    play(wallet, wallet.holder, "buy 10")
    place = {"mcc": "5812"} | asked
    answer = expect(wallet.run(Inquire, card_ref=CARD.derive("card"), **place), 200)
    assert expect(wallet.run(Inquire, **place), 200) == answer

    listed = [{"pocket": name, "amount": amount} for name, amount in parse_books(pockets).items()]
    assert answer == {"available": available, "pockets": listed}
    expect(wallet.send("authorizations", "card", amount=available + 1, **asked), 422)
    if available:
        expect(wallet.send("authorizations", "card", amount=available, **asked), 201)


def test_it_stores_nothing_and_declines_a_card_that_cannot_be_used(api):
    holder, token = api.give(api.holder(), meal=70), api.deployment.token("processor")

    def inquire(card):
        return api.post("/v1/balance-inquiries", token, card_token=card, mcc="5812")

    events = list(every_row(api, f"/v1/wallets/{holder.wallet}/events"))
    assert expect(inquire(holder.card), 200)["available"] == 70
    assert list(every_row(api, f"/v1/wallets/{holder.wallet}/events")) == events
    api.set_card(holder.card, "blocked")
    assert expect(inquire(holder.card), 422)["response_code"] == "62"
    assert expect(inquire("nobody's"), 422)["response_code"] == "14"
    assert not api.database.rows(
        "SELECT FROM card_directory WHERE card_ref = %s", [CARD.derive("nobody's")]
    )


def test_a_cardholder_learns_what_an_inquiry_would_tell(api):
    holder = api.give(api.holder(), meal=70, food=5, free=20)
    token = api.deployment.token("cardholder", wallet_id=holder.wallet)
    path = f"/v1/wallets/{holder.wallet}/spendable"
    for place, available in [({"mcc": "5812"}, 90), ({"mcc": "5812", "rail": "credit"}, 20)]:
        answer = expect(api.get(path, token, **place), 200)
        assert answer["available"] == available
        assert answer == api.post("/v1/balance-inquiries", card_token=holder.card, **place).json()
    assert faulty_fields(api.get(path, token)) == ["mcc"]
    expect(api.get(f"/v1/wallets/wal_{holder.employer[4:]}/spendable", mcc="5812"), 404)
