"""Credits and expiries go on for the wallets of healthy nodes, and catch up on the others."""

from uuid import UUID

import psycopg
import pytest

from app.books.verify.snapshots import AFTER_EVENTS
from app.employers.funding.crediting import LEASE
from tests.support.client import expect
from tests.support.deployment import eventually

pytestmark = pytest.mark.drill


def employer_on(cluster, api, port):
    while cluster.place_of(UUID((employer := api.employer(1_000))[4:]))[1] != port:
        pass
    return employer


def holder_on(cluster, api, employer, port):
    while cluster.place_of((holder := api.holder(employer)).uuid)[1] != port:
        pass
    return api.give(holder, meal=100)


def order_for(api, holders):
    items = [{"wallet_id": holder.wallet, "pocket": "food", "amount": 7} for holder in holders]
    return expect(api.order(holders[0].employer, items), 202)["id"]


def hold_for_a_second(api, holders):
    program = api.get("/v1/program").json()
    expect(api.set_program(hold_seconds=1), 200)
    for holder in holders:
        expect(api.buy(holder.card, 40, capture=False), 201)
    expect(api.set_program(**program | {"version": None}), 200)


@pytest.mark.parametrize(
    ("failure", "route"), [("killed", "direct"), ("frozen", "direct"), ("killed", "coordinator")]
)
def test_a_failed_worker_holds_up_only_its_own_wallets(cluster, apis, failure, route):
    api, (_, healthy, failing) = apis["direct"], (s.port for s in cluster.local.servers)
    employer = employer_on(cluster, api, healthy)
    spared, hit = (holder_on(cluster, api, employer, port) for port in (healthy, failing))
    hold_for_a_second(api, [spared, hit])

    def rounds_logged():
        return worker.log.read_text().count("credits_postponed")

    def leased_until():
        query = "SELECT due_at FROM funding_pages WHERE wallet_id = %s AND order_id = %s"
        return cluster.database.value(query, [employer[4:], order[4:]])

    with getattr(cluster, failure)(failing):
        order = order_for(api, [spared, hit])
        worker = cluster.deployment.start("worker", timeout_seconds=2, route=route)
        eventually(lambda: api.balances(spared) == {"meal": 100, "food": 7})
        if failure == "frozen":
            # The page's next round repeats no credit, and holds up no later order.
            rounds, first = eventually(rounds_logged), leased_until()
            eventually(lambda: leased_until() >= first + LEASE)
            api.completed(employer, order_for(api, [spared]))
            assert api.balances(spared)["food"] == 14
            assert rounds_logged() == rounds
        path = f"/v1/employers/{employer}/funding-orders/{order}"
        eventually(lambda: expect(api.get(path), 200)["credited"] == 7)
        assert expect(api.get(path), 200)["status"] == "pending"

    assert api.completed(employer, order)["credited"] == 14
    eventually(lambda: api.balances(hit) == {"meal": 100, "food": 7})
    worker.kill()


def test_funding_and_expiries_need_no_coordinator(cluster, apis):
    api, (coordinator, *ports) = apis["direct"], (s.port for s in cluster.local.servers)
    employer = api.employer(1_000)
    holders = [holder_on(cluster, api, employer, port) for port in ports]
    hold_for_a_second(api, holders)
    with cluster.killed(coordinator):
        worker = cluster.deployment.start("worker", timeout_seconds=2)
        api.completed(employer, order_for(api, holders))
        eventually(lambda: all(api.balances(h) == {"meal": 100, "food": 7} for h in holders))
        worker.kill()


def test_no_job_takes_the_locks_that_a_workers_failover_needs(cluster, apis):
    """A job that held one while the worker froze would keep it, and block the failover for good."""
    api, value = apis["direct"], cluster.database.value
    holder = api.give(api.holder(api.employer(1_000)), meal=AFTER_EVENTS + 100)
    for _ in range(AFTER_EVENTS):
        expect(api.buy(holder.card, 1), 201)
    hold_for_a_second(api, [holder])
    sealed = value("SELECT sealed_before FROM seal")
    with psycopg.connect(cluster.database.admin_url) as failover:
        failover.execute("SELECT lock_shard_metadata(7, array_agg(shardid)) FROM pg_dist_shard")
        worker = cluster.deployment.start("worker")
        api.completed(holder.employer, order_for(api, [holder]))
        eventually(lambda: api.balances(holder) == {"meal": 100, "food": 7})
        eventually(lambda: value("SELECT sealed_before FROM seal") > sealed)
        eventually(lambda: not value("SELECT count(*) FROM outbox"))
        eventually(lambda: value("SELECT count(*) FROM balance_snapshots"))
        worker.kill()
