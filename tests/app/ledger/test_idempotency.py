"""Every write that takes an external id keeps the same promises."""

import json
from functools import partial
from typing import NamedTuple

import pytest

from tests.support.client import at_once, expect, new_id


class Write(NamedTuple):
    path: str
    status: int
    body: dict
    # Makes it another request.
    change: dict


def employer(api):
    return Write("/v1/employers", 201, {"name": "A", "cnpj": "11222333000181"}, {"name": "B"})


def deposit(api):
    return Write(f"/v1/employers/{api.employer()}/deposits", 201, {"amount": 5}, {"amount": 6})


def wallet(api):
    body = {"employer_id": api.employer(), "name": "A", "cpf": "52998224725"}
    return Write("/v1/wallets", 201, body, {"name": "B"})


def order(api, prefunded=100, status=202):
    holder = api.holder(api.employer(prefunded))
    item = {"wallet_id": holder.wallet, "pocket": "meal", "amount": 5}
    path = f"/v1/employers/{holder.employer}/funding-orders"
    return Write(path, status, {"items": [item]}, {"items": [item | {"pocket": "food"}]})


def declined_order(api):
    return order(api, prefunded=0, status=422)


def purchase(api, status=201):
    holder = api.give(api.holder(), meal=100 if status == 201 else 0)
    body = {"card_token": holder.card, "amount": 5, "mcc": "5812", "merchant_id": "shop"}
    return Write("/v1/authorizations", status, body, {"amount": 6})


def declined_purchase(api):
    return purchase(api, status=422)


def capture(api):
    return purchase(api)._replace(path="/v1/captures")


def refund(api):
    return purchase(api)._replace(path="/v1/refunds")


def reversal(api):
    body = {"card_token": api.holder().card, "original_external_id": "early", "amount": 5}
    return Write("/v1/reversals", 201, body, {"amount": 6})


def chargeback(api):
    return reversal(api)._replace(path="/v1/chargebacks")


def correction(api):
    sale = expect(api.buy(api.give(api.holder(), meal=5).card, 5), 201)["transaction_id"]
    return Write(f"/v1/transactions/{sale}/reversal", 201, {"reason": "A"}, {"reason": "B"})


def adjustment(api):
    sides = {"bank": "debit", "fees": "credit"}
    body = {
        "reason": "A",
        "legs": [{"account": a, "side": s, "amount": 5} for a, s in sides.items()],
    }
    return Write(f"/v1/wallets/{api.holder().wallet}/adjustments", 201, body, {"reason": "B"})


@pytest.fixture(
    params=[
        *(employer, deposit, wallet, order, declined_order, purchase, declined_purchase),
        *(capture, refund, reversal, chargeback, correction, adjustment),
    ]
)
def write(request, api):
    return request.param(api)


def events_with(api, external_id):
    # The event that opens a wallet leaves its external id out.
    query = """
        SELECT count(*) FROM ledger_events AS e JOIN requests AS r USING (wallet_id, scope)
        WHERE r.external_id = %s AND coalesce(e.external_id = r.external_id, scope = 'wallet')
    """
    return api.database.value(query, [external_id])


def test_an_id_keeps_its_first_answer(api, write):
    external_id = new_id().ljust(128, "é")
    body = {"external_id": external_id, **write.body}
    expect(api.post(write.path, **body, unknown_field=1), 400)

    first = api.post(write.path, **body)
    expect(first, write.status)
    assert "Idempotent-Replayed" not in first.headers

    conflict = api.post(write.path, **body | write.change)
    assert expect(conflict, 409)["code"] == "idempotency_conflict"
    assert "Idempotent-Replayed" not in conflict.headers

    respelt = json.dumps(dict(reversed(body.items())), indent=2)
    another_actor = api.deployment.token("admin", "another")
    repeat = api.request("POST", write.path, content=respelt, token=another_actor)
    assert (repeat.status_code, repeat.content) == (first.status_code, first.content)
    assert repeat.headers["Content-Type"] == first.headers["Content-Type"]
    assert repeat.headers["Idempotent-Replayed"] == "true"
    assert events_with(api, external_id) == 1


@pytest.mark.both_engines
def test_of_two_contents_racing_for_an_id_one_happens_once(api, write):
    body = {"external_id": new_id(), **write.body}
    sends = [partial(api.post, write.path, **b) for b in (body, body | write.change)]
    answers = at_once([sends[0], sends[0], sends[1], sends[1]] * 3)
    won = [answer for answer in answers if answer.status_code != 409]
    assert [(a.status_code, a.content) for a in won] == [(write.status, won[0].content)] * 6
    assert sum("Idempotent-Replayed" not in answer.headers for answer in won) == 1
    assert events_with(api, body["external_id"]) == 1


def test_an_id_is_free_again_for_another_endpoint_or_wallet(api):
    same = new_id()
    for owner in (
        expect(api.post("/v1/employers", external_id=same, **employer(api).body), 201)["id"],
        api.employer(),
    ):
        person = {"employer_id": owner, "name": "A", "cpf": "52998224725"}
        answers = [
            api.post(f"/v1/employers/{owner}/deposits", external_id=same, amount=5),
            api.post("/v1/wallets", external_id=same, **person),
            api.order(owner, [{"cpf": person["cpf"], "pocket": "meal", "amount": 5}], same),
        ]
        assert [answer.status_code for answer in answers] == [201, 201, 202]
        assert not any("Idempotent-Replayed" in answer.headers for answer in answers)
