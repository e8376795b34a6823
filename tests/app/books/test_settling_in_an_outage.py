import csv
import io
from datetime import datetime, time

import pytest

from app.ledger.wallet import BOOKS_WALLET
from app.merchants.settlement.ids import MERCHANT
from tests.sharding.own_cluster import Cluster
from tests.support.client import Client, expect, new_id
from tests.support.clock import ZONE
from tests.support.deployment import eventually
from tests.support.traffic import holders_on_each_node


@pytest.mark.drill
def test_only_a_closed_day_is_paid_while_a_node_is_frozen(citus_timed, deploy):
    clock, deployment = citus_timed.clock, deploy(citus_timed)
    clock.reset()
    cluster = Cluster(citus_timed.local, deployment)
    api = Client(deployment, [deployment.start_api().url])

    def is_spared(key):
        return cluster.place_of(key)[1] == cluster.place_of(BOOKS_WALLET)[1]

    def paid(merchant):
        listed = expect(api.get(f"/v1/merchants/{merchant}/settlements"), 200)["data"]
        return [payout["gross"] for payout in listed]

    def request(until):
        accepted = api.post("/v1/settlements", external_id=new_id(), until=str(until))
        return f"/v1/settlements/{expect(accepted, 202)['id']}"

    merchants = {is_spared(MERCHANT.derive(f"m{n}")): f"m{n}" for n in range(20)}
    spared, hit = merchants[True], merchants[False]
    far, near = sorted(holders_on_each_node(api, meal=1_000), key=lambda h: is_spared(h.uuid))
    for merchant in (spared, hit):
        expect(api.buy(far.card, 100, merchant_id=merchant, external_id=merchant), 201)
    clock.next_day()
    assert deployment.run("close-day").returncode == 0
    # The healthy node alone would say that 50 more are due.
    expect(api.buy(near.card, 50, merchant_id=spared), 201)
    refund = {"merchant_id": spared, "amount": 30, "original_external_id": spared}
    expect(api.send("refunds", far.card, **refund), 201)
    closed = request(datetime.combine(clock.today(), time(), ZONE))
    later = request(api.database.value("SELECT clock_timestamp()"))
    clock.set(clock.now().replace(hour=10))

    with cluster.frozen(cluster.place_of(far.uuid)[1]):
        worker = deployment.start("worker", timeout_seconds=2)
        eventually(lambda: worker.log.read_text().count("A settlement waits") >= 2)
        assert (paid(spared), paid(hit)) == ([100], [])
        assert expect(api.get(f"{closed}/payouts"), 409)["code"] == "settlement_pending"

    eventually(lambda: expect(api.get(later), 200)["status"] == "completed")
    assert (paid(spared), paid(hit)) == ([20, 100], [100])
    file = csv.DictReader(io.StringIO(api.get(f"{closed}/payouts").text))
    assert {row["merchant_id"]: row["gross_centavos"] for row in file} == {
        spared: "100",
        hit: "100",
    }
    assert deployment.run("verify", "--deep").returncode == 0
