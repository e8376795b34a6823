import csv
import io
import random
import time
from datetime import timedelta

import pytest

from app.ledger.days import cutoff
from app.merchants.settlement import service
from tests.support.client import at_once, every_row, expect, faulty_fields, new_id
from tests.support.deployment import eventually


def now(api):
    return api.database.value("SELECT clock_timestamp()")


def payouts(api, settlement):
    answer = api.get(f"/v1/settlements/{settlement['id']}/payouts")
    assert answer.headers["content-type"].startswith("text/csv")
    return {row["merchant_id"]: row for row in csv.DictReader(io.StringIO(answer.text))}


@pytest.fixture
def settle(issuer, monkeypatch):
    """Runs the job here, so that no cut-off has to become some seconds old first."""
    for module in (service, cutoff):
        monkeypatch.setattr(module, "CLOCK_BOUND", timedelta(0))

    async def settle_all(services):
        while await service.settle_due(services):
            pass

    def settle(until):
        accepted = issuer.post("/v1/settlements", external_id=new_id(), until=str(until))
        issuer.with_services(settle_all)
        settlement = expect(issuer.get(f"/v1/settlements/{expect(accepted, 202)['id']}"), 200)
        assert settlement["status"] == "completed"
        return settlement

    return settle


@pytest.mark.both_engines
def test_merchants_are_paid_their_net_up_to_the_cut_off(issuer, settle):
    api, cafe, bakery, odd = issuer, new_id(), new_id(), f"=1+1;@a/{new_id()}"
    expect(api.set_program(fees={"merchants": {bakery: 150}}), 200)
    card = api.give(api.holder(), meal=10**6).card
    early = now(api)
    for merchant, amount in ((cafe, 1_000), (cafe, 999), (bakery, 66), (odd, 10_000)):
        expect(api.buy(card, amount, merchant_id=merchant, external_id=f"p{amount}"), 201)
    expect(api.buy(card, 500, merchant_id=cafe, capture=False), 201)
    cut_off = now(api)
    refund = {"merchant_id": cafe, "amount": 999, "original_external_id": "p999"}
    expect(api.send("refunds", card, **refund), 201)
    assert api.payable(cafe) == 1_000

    settlement = settle(cut_off)
    paid = payouts(api, settlement)
    sums = {m: [int(paid[m][f"{n}_centavos"]) for n in ("gross", "fee", "net")] for m in paid}
    assert [sums[m] for m in (cafe, bakery, f"'{odd}")] == [
        [1_999, 71, 1_928],
        [66, 0, 66],
        [10_000, 360, 9_640],
    ]
    assert settlement["net"] == sum(net for *_, net in sums.values())
    legs = expect(api.get(f"/v1/transactions/{paid[cafe]['transaction_id']}"), 200)["legs"]
    assert [(leg["account"], leg["side"], leg["amount"]) for leg in legs] == [
        (f"merchant:{cafe}:payable", "debit", 1_999),
        ("fees", "credit", 71),
        ("bank", "credit", 1_928),
    ]
    assert [api.payable(m) for m in (cafe, bakery, odd, "nobody")] == [-999, 0, 0, 0]
    undo = f"/v1/transactions/{paid[cafe]['transaction_id']}/reversal"
    assert expect(api.post(undo, external_id="x", reason="A"), 409)["code"] == "not_reversible"

    # The debt carries over, and an earlier cut-off pays nothing again.
    expect(api.buy(card, 900, merchant_id=cafe), 201)
    first = now(api)
    expect(api.buy(card, 100, merchant_id=cafe), 201)
    second = now(api)
    assert cafe not in payouts(api, settle(first))
    assert payouts(api, settle(second))[cafe]["gross_centavos"] == "1"
    assert settle(cut_off)["gross"] == settle(early)["gross"] == 0
    listed = every_row(api, f"/v1/merchants/{cafe}/settlements", limit=1)
    assert [payout["gross"] for payout in listed] == [1, 1_999]
    lines = every_row(api, f"/v1/merchants/{cafe}/statement", limit=2)
    assert [line["amount"] for line in lines] == [-1, 100, 900, -1_999, -999, 999, 1_000]
    assert settlement in every_row(api, "/v1/settlements", limit=2)


def test_a_cut_off_in_the_future_or_the_far_past_is_refused(api):
    for until in ("0001-01-01T00:00:00Z", str(now(api) + timedelta(days=1))):
        assert faulty_fields(api.post("/v1/settlements", external_id="a", until=until)) == ["until"]


@pytest.mark.drill
def test_overlapping_runs_and_killed_workers_pay_once(idle_api):
    api, deployment, chance = idle_api, idle_api.deployment, random.Random(1)
    cards, runs = [api.give(api.holder(), meal=10**7).card for _ in range(8)], []

    def spend(card, first):
        for merchant in range(first, 480, len(cards)):
            expect(api.buy(card, 100 + merchant, merchant_id=f"m{merchant}"), 201)

    for _ in range(2):
        at_once([lambda c=card, n=n: spend(c, n) for n, card in enumerate(cards)])
        for until in [str(now(api))] * 2:
            runs.append(expect(api.post("/v1/settlements", external_id=new_id(), until=until), 202))
    assert expect(api.get(f"/v1/settlements/{runs[0]['id']}/payouts"), 409)

    def settled():
        return api.database.value("SELECT count(*) FROM ledger_events WHERE type = 'settlement'")

    for _ in range(3):
        workers, before = [deployment.start("worker") for _ in range(2)], settled()
        eventually(lambda before=before: settled() > min(before, 959), pause=0.01)
        time.sleep(chance.random() / 50)
        for worker in workers:
            worker.kill()
    deployment.start("worker")

    def completed():
        listed = list(every_row(api, "/v1/settlements"))
        return all(run["status"] == "completed" for run in listed) and listed

    earned = 2 * sum(range(100, 580))
    assert sum(run["gross"] for run in eventually(completed)) == earned
    assert sum(len(payouts(api, run)) for run in runs) == settled() == 960
    accounts = api.get("/v1/reports/trial-balance").json()["accounts"]
    assert {a["balance"] for a in accounts if a["account"].startswith("merchant:")} == {0}
    assert deployment.run("verify", "--deep").returncode == 0
