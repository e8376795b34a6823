import psycopg
import pytest

from app.employers.funding.rules import PAGE_ITEMS
from tests.support.client import expect
from tests.support.deployment import eventually

EMPLOYEES = 20


@pytest.mark.drill
def test_each_item_is_credited_once_whatever_happens_to_the_workers(idle_api):
    api = idle_api
    employer, count = api.employer(10**9), 3 * PAGE_ITEMS
    holders = [api.holder(employer) for _ in range(EMPLOYEES)]
    items = [
        {"wallet_id": holders[n % EMPLOYEES].wallet, "pocket": "meal", "amount": n + 1}
        for n in range(count)
    ]
    order = expect(api.order(employer, items), 202)

    def credits_():
        return api.database.value("SELECT count(*) FROM ledger_events WHERE type = 'funding'")

    # Every page has an item for the locked wallet, so the worker dies with pages half done.
    with psycopg.connect(api.database.admin_url) as lock:
        lock.execute("UPDATE wallets SET version = version WHERE wallet_id = %s", [holders[0].uuid])
        worker = api.deployment.start("worker")
        eventually(credits_)
        worker.kill()
        worker.wait()
    assert credits_() < count
    shown = api.get(f"/v1/employers/{employer}/funding-orders/{order['id']}").json()
    assert (shown["status"], shown["credited"]) == ("pending", 0)

    for _ in range(2):
        api.deployment.start("worker")

    def completed_with_leases_cut_short():
        """So both workers run the same pages at once."""
        return not api.database.rows(
            "UPDATE funding_pages SET due_at = now() WHERE credited_at IS NULL RETURNING 1"
        )

    eventually(completed_with_leases_cut_short)
    assert api.completed(employer, order["id"])["credited"] == order["total"]
    assert credits_() == count
    for holder in holders:
        due = sum(item["amount"] for item in items if item["wallet_id"] == holder.wallet)
        assert api.balances(holder) == {"meal": due}
    books = api.get("/v1/reports/trial-balance").json()["accounts"]
    assert [a["balance"] for a in books if a["account"] == f"in_transit:{order['id']}"] == [0]


def test_a_worker_whose_queue_is_shorter_than_a_page_finishes(idle_api):
    api = idle_api
    holder = api.holder(api.employer(PAGE_ITEMS))
    items = [{"wallet_id": holder.wallet, "pocket": "meal", "amount": 1}] * PAGE_ITEMS
    order = expect(api.order(holder.employer, items), 202)
    api.deployment.start("worker", queue_size=50)
    api.completed(holder.employer, order["id"])
    assert api.balances(holder) == {"meal": PAGE_ITEMS}
