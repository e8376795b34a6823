from collections import Counter
from functools import partial

import pytest

from tests.support.client import at_once, expect, new_id


@pytest.mark.both_engines
def test_one_request_sent_50_times_at_once_debits_once(api):
    holder = api.give(api.holder(), meal=10_000)
    answers = at_once([partial(api.buy, holder.card, 700, external_id=new_id())] * 50)
    assert {(answer.status_code, answer.text) for answer in answers} == {(201, answers[0].text)}
    assert Counter(a.headers.get("Idempotent-Replayed") for a in answers) == {None: 1, "true": 49}
    assert api.balances(holder) == {"meal": 9_300}


@pytest.mark.both_engines
def test_100_purchases_racing_for_money_that_covers_10_approve_10(api):
    holder = api.give(api.holder(), meal=6_500, free=3_500)
    answers = at_once([partial(api.buy, holder.card, 1_000)] * 100)
    assert Counter(a.json()["response_code"] for a in answers) == {"00": 10, "51": 90}
    assert api.balances(holder) == {}


def test_a_block_holds_from_the_next_request_on_in_every_process(api):
    holder = api.give(api.holder(), meal=10_000)
    for status, response_code in [("active", "00"), ("blocked", "62")] * 3:
        expect(api.set_card(holder.card, status), 200)
        codes = [api.buy(holder.card, 1).json()["response_code"] for _ in api.deployment.api_urls]
        assert codes == [response_code] * 2
