"""A read waits for a lock, and meanwhile its connection is cut."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.support.client import expect
from tests.support.clusters import rows
from tests.support.deployment import eventually

CUT_THE_WAITING = """
    SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
    WHERE datname = current_database() AND wait_event_type = 'Lock'
"""


def read_with_cuts(api, path, table, cuts):
    """With no number, every try is cut."""

    def cut():
        return any(rows(url, CUT_THE_WAITING) for url in api.database.node_urls)

    with ThreadPoolExecutor(1) as thread, psycopg.connect(api.database.admin_url) as lock:
        lock.execute(f"LOCK TABLE {table}")
        answer = thread.submit(api.get, path)
        for _ in range(cuts or 0):
            eventually(lambda: answer.done() or cut())
        if not cuts:
            eventually(lambda: not cut() and answer.done())
    return answer.result()


@pytest.mark.both_engines
def test_each_kind_of_read_is_tried_again_but_not_for_ever(idle_api):
    api = idle_api
    holder = api.give(api.holder(), meal=5)
    sale = expect(api.buy(holder.card, 1, metadata={"till": 4}), 201)["transaction_id"]
    balances = f"/v1/wallets/{holder.wallet}/balances"
    for path, table in {
        balances: "wallets",
        f"/v1/employers/{holder.employer}/wallets": "employee_directory",
        "/v1/reports/trial-balance": "ledger_events",
        "/v1/settlements": "requests",
        f"/v1/transactions/{sale}": "requests",
        "/v1/program": "programs",
    }.items():
        usual = expect(api.get(path), 200)
        assert expect(read_with_cuts(api, path, table, cuts=2), 200) == usual
    expect(read_with_cuts(api, "/v1/settlements", "requests", cuts=None), 503)
