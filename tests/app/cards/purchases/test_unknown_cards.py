from types import SimpleNamespace

import pytest

from app.cards.ids import CARD
from app.cards.purchases.messages import NoLongerStrayError
from app.cards.registry.rules import CloseStray
from app.platform.ids import WALLET
from tests.app.cards.purchases.script import parse_books, play
from tests.support.client import every_row, expect, new_id
from tests.support.memory import MemoryWallet


@pytest.fixture
def stray():
    card = new_id()
    return SimpleNamespace(card=card, wallet=WALLET.format(CARD.derive(card)))


def register(api, stray):
    holder = api.give(api.holder(), meal=100)
    expect(api.post(f"/v1/wallets/{holder.wallet}/cards", card_token=stray.card), 201)
    return holder


@pytest.mark.parametrize(
    ("script", "books"),
    [
        ("buy 40 -> 14", ""),
        ("capture 40 first", "suspense=-40 shop=40"),
        ("buy 40 -> 14; advise 40; capture 40", "suspense=-40 shop=40"),
        ("advise 40 first held", ""),
        ("advise 40 first; reverse 15", "suspense=-25 shop=25"),
        ("capture 40 first; refund 50", "suspense=10 shop=-10"),
        ("refund 40 alone", "suspense=40 shop=-40"),
    ],
)
def test_what_cannot_be_refused_is_booked_to_suspense(script, books):
    memory = MemoryWallet(wallet_id=CARD.derive("card"))
    play(memory, memory.holder, script)
    assert memory.books() == parse_books(books)
    assert list(memory.suspense().values()) == ([parse_books(books)["suspense"]] if books else [])
    assert memory.damage() == []


def test_once_the_card_is_registered_only_its_old_purchases_stay():
    card_ref = CARD.derive("card")
    memory = MemoryWallet(wallet_id=card_ref)
    play(memory, memory.holder, "advise 40 first; reverse @late -> waiting", "old")
    memory.run(CloseStray, card_ref=card_ref)
    play(memory, memory.holder, "advise 40 first -> repeat; refund 10; refund 5 alone #late", "old")
    assert memory.books() == {"suspense": -30, "shop": 30}
    for script in ("buy 5", "capture 5", "refund 5 alone", "reverse"):
        with pytest.raises(NoLongerStrayError):
            play(memory, memory.holder, script)


@pytest.mark.both_engines
def test_an_unknown_card_is_listed_while_it_has_money_in_suspense(api, stray):
    def listed():
        rows = [row for row in every_row(api, "/v1/suspense") if row["wallet_id"] == stray.wallet]
        return [(row["unknown_card"], row["balance"]) for row in rows]

    play(api, stray, "buy 40 -> 14", "p")
    assert listed() == []
    play(api, stray, "capture 40", "p")
    assert listed() == [(True, -40)]


@pytest.mark.parametrize(
    ("endpoint", "fields"),
    [("captures", {}), ("authorizations", {"advice": True}), ("refunds", {})],
)
def test_a_retry_after_registration_posts_nothing(api, stray, endpoint, fields):
    fields = {**fields, "external_id": new_id(), "amount": 40}
    first = api.send(endpoint, stray.card, **fields)
    holder = register(api, stray)
    for _ in api.deployment.api_urls:
        retry = api.send(endpoint, stray.card, **fields)
        assert (expect(retry, 201), retry.headers["Idempotent-Replayed"]) == (first.json(), "true")
    assert api.books(holder.wallet) == {"meal": 100}


def test_a_purchase_ends_where_it_began_and_new_ones_reach_the_wallet(api, stray):
    play(api, stray, "advise 40 first", "old")
    holder = register(api, stray)
    play(api, stray, "capture 40; refund 10; buy 25 alone", "old")
    assert api.books(stray.wallet) == {"suspense": -30, "shop": 30}
    assert api.books(holder.wallet) == {"meal": 75, "shop": 25}
