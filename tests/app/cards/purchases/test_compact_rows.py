"""The usual purchase is a compact row, and new ids skip the lookup. No caller can tell."""

from functools import partial

import pytest

from app.ledger.write_path import LOOKUP_BATCHES
from tests.support.client import at_once, expect, new_id
from tests.support.memory import Memory


def stored(api, holder, external_id):
    query = "SELECT body, position FROM requests WHERE wallet_id = %s AND external_id = %s"
    [row] = api.database.rows(query, [holder.uuid, external_id])
    return row


def until_lookups_are_skipped(api):
    other = api.give(api.holder(), meal=1_000)
    for _ in range((LOOKUP_BATCHES + 1) * len(api.deployment.api_urls)):
        expect(api.buy(other.card, 1), 201)


@pytest.mark.both_engines
@pytest.mark.parametrize("merchant", ["shop", ' two  "words" \\ ', "{padaria São João}"])
def test_a_compact_row_gives_the_same_answer_before_and_after_a_chargeback(api, merchant):
    holder, name = api.give(api.holder(), meal=1_000), new_id()
    buy = partial(api.buy, holder.card, 700, external_id=name, merchant_id=merchant)
    first = buy()
    compact_row, position = stored(api, holder, name)
    assert (compact_row[:6], position) == (expect(first, 201)["auth_code"], None)
    assert buy().text == first.text

    # It names no merchant, so only the position can say whom to debit.
    expect(api.send("chargebacks", holder.card, amount=200, original_external_id=name), 201)
    assert api.books(holder.wallet) == {"meal": 500, merchant: 500}
    assert stored(api, holder, name)[0] == compact_row
    assert buy().text == first.text


def test_a_purchase_that_two_pockets_paid_is_stored_whole(api):
    holder, name = api.give(api.holder(), meal=400, free=400), new_id()
    answer = api.buy(holder.card, 700, external_id=name)
    body, position = stored(api, holder, name)
    assert (body, position["purchase"]["pockets"]) == (answer.text, [["meal", 400], ["free", 300]])


def test_reversals_that_share_batches_with_their_purchases_undo_them(api):
    holder, names = api.give(api.holder(), meal=10_000), [new_id() for _ in range(40)]
    at_once(
        [
            call
            for name in names
            for call in (
                partial(api.buy, holder.card, 100, external_id=name),
                partial(api.send, "reversals", holder.card, original_external_id=name),
            )
        ]
    )
    assert api.books(holder.wallet) == {"meal": 10_000}
    assert all(stored(api, holder, name)[1]["purchase"]["standing"]["reversed"] for name in names)


@pytest.mark.both_engines
def test_a_used_id_that_skipped_the_lookup_moves_no_money(api):
    holder, bought, reversed_first = api.give(api.holder(), meal=1_000), new_id(), new_id()
    first = api.buy(holder.card, 100, external_id=bought)
    expect(api.send("reversals", holder.card, original_external_id=reversed_first), 201)

    until_lookups_are_skipped(api)
    repeat = api.buy(holder.card, 100, external_id=bought)
    assert (repeat.text, repeat.headers["Idempotent-Replayed"]) == (first.text, "true")
    until_lookups_are_skipped(api)
    expect(api.buy(holder.card, 101, external_id=bought), 409)
    until_lookups_are_skipped(api)
    late = api.buy(holder.card, 100, external_id=reversed_first)
    assert expect(late, 422)["code"] == "already_reversed"
    assert api.books(holder.wallet) == {"meal": 900, "shop": 100}


def test_a_repeat_that_would_now_be_refused_gets_its_first_answer(api):
    holder, name = api.give(api.holder(), meal=100), new_id()
    take = partial(api.adjust, holder.wallet, "pocket:meal:available", "bank", 100)
    first = take(external_id=name)
    assert take().is_client_error
    until_lookups_are_skipped(api)
    assert expect(take(external_id=name), 201) == first.json()


@pytest.mark.parametrize(("amount", "is_compact"), [(400, True), (401, False)])
def test_only_a_purchase_that_one_pocket_paid_becomes_a_compact_row(amount, is_compact):
    memory = Memory(meal=400, free=400)
    answer = memory.send("authorizations", "card", amount=amount)
    [row] = memory.batch.new_requests.values()
    compact_row = f"{answer.json()['auth_code']} 2027-01-05 {amount} meal shop"
    assert row.body == (compact_row if is_compact else answer.text)
