"""What waits for a synchronous standby, and what may be read from a replica."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from uuid import uuid4

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from schema import NAMESPACE
from tests.conftest import NO_CITUS
from tests.support.client import Client, expect, new_id
from tests.support.clock import ZONE
from tests.support.clusters import machine_has_citus, rows
from tests.support.deployment import Deployment, eventually
from tests.support.standbys import replicated_servers

pytestmark = pytest.mark.drill

WAITING = "FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND backend_type = 'client backend'"
FELL_BACK = "report_on_primaries"


@pytest.fixture(scope="module", params=["postgres", "citus"])
def ledger(request, tmp_path_factory):
    """The wallets are on the last node."""
    if request.param == "citus" and not machine_has_citus():
        pytest.skip(f"{NO_CITUS}, and containers get no standbys")
    folder = tmp_path_factory.mktemp("replicated")
    with replicated_servers(folder, workers=int(request.param == "citus")) as servers:
        deployment = Deployment(servers.new_database(), folder)
        deployment.servers = servers
        deployment.replica_url = servers.register_standbys(deployment.database)
        try:
            yield deployment
        finally:
            deployment.stop()


@pytest.fixture(autouse=True)
def no_process_left(ledger):
    yield
    ledger.stop()


def client(ledger, **settings):
    process = ledger.start_api(**settings)
    api = Client(ledger, [process.url])
    api.log = process.log
    return api


@pytest.mark.parametrize("route", ["direct", "coordinator"])
def test_a_commit_that_no_standby_has_is_never_acknowledged(ledger, route):
    api, node = client(ledger, route=route, timeout_seconds=55), ledger.database.node_urls[-1]
    holder, name = api.give(api.holder(), meal=100), new_id()
    balances = f"SELECT balances FROM wallets WHERE wallet_id = '{holder.uuid}'"

    def a_commit_waits():
        return any(rows(url, f"SELECT {WAITING}") for url in ledger.database.node_urls)

    def cancel_a_wait():
        cancel = f"SELECT pg_cancel_backend(pid) {WAITING}"
        return any(rows(url, cancel) for url in ledger.database.node_urls) or answer.done()

    with ThreadPoolExecutor() as threads:
        # PostgreSQL shows a commit whose wait is cancelled, and reports it as done.
        with ledger.servers.waiting_for("nobody"):
            answer = threads.submit(api.buy, holder.card, 30, external_id=name)
            eventually(lambda: cancel_a_wait() and rows(node, balances) == [({"meal": 70},)])
            # Enough to take it through every lane.
            for _ in range(10):
                eventually(cancel_a_wait)
            assert not answer.done()
            ledger.servers.require("*")
            expect(answer.result(), 201)

        # An answer that writes nothing may rest on such a commit, so it waits too.
        api = client(ledger, route=route)
        for repeat in (
            lambda: api.buy(holder.card, 30, external_id=name),
            lambda: api.set_card(holder.card, "active"),
        ):
            assert repeat().is_success
            with ledger.servers.waiting_for("nobody"):
                answer = threads.submit(repeat)
                eventually(lambda a=answer: a_commit_waits() or a.done())
                assert not answer.done()
                ledger.servers.require("*")
                assert answer.result().is_success
    assert api.balances(holder) == {"meal": 70}


def test_a_job_waits_for_a_standby_before_it_acts_on_what_it_read(ledger):
    process, worker = ledger.start_api(timeout_seconds=55), ledger.start("worker")
    api = Client(ledger, [process.url])
    holder = api.holder(meal=100)
    [line] = api.get(f"/v1/wallets/{holder.wallet}/statement", pocket="meal").json()["data"]
    path = f"/v1/transactions/{line['transaction_id']}/reversal"
    node = ledger.database.node_urls[-1]
    balances = f"SELECT balances FROM wallets WHERE wallet_id = '{holder.uuid}'"

    returned = "SELECT count(amount) FROM ledger_events WHERE type = 'funding_returned'"

    def cancel_waits(which="true"):
        for url in ledger.database.node_urls:
            rows(url, f"SELECT pg_cancel_backend(pid) {WAITING} AND {which}")

    with ThreadPoolExecutor() as threads, ledger.servers.waiting_for("nobody"):
        # The reversal is visible, no standby is known to have it, and its return is left to do.
        threads.submit(api.post, path, external_id="undo", reason="Left the company")
        eventually(lambda: rows(node, balances) == [({},)] or cancel_waits())
        process.kill()
        process.wait()
        eventually(lambda: not rows(node, f"SELECT {WAITING}") or cancel_waits())
        # Whatever the worker writes becomes visible too.
        on_purpose = "query ~ 'await_standby'"
        eventually(
            lambda: (
                rows(node, f"SELECT {WAITING} AND {on_purpose}")
                or cancel_waits(f"NOT {on_purpose}")
            )
        )
        assert ledger.database.value(returned) == 0
    eventually(lambda: ledger.database.value(returned) == 1)
    worker.kill()


def test_a_node_can_be_waited_for_with_no_wallet(ledger):
    node, key = ledger.database.node_urls[-1], uuid4()
    call = f"SELECT {NAMESPACE}.await_standby('{key}', '[\"{key}\"]')"
    with psycopg.connect(node, autocommit=True) as session, ThreadPoolExecutor() as threads:
        # A session's first call writes WAL anyway.
        session.execute("SELECT refresh_placements()")
        with ledger.servers.waiting_for("nobody"):
            done = threads.submit(session.execute, call)
            mine = f"SELECT {WAITING} AND query ~ '{key}'"
            eventually(lambda: rows(node, mine) or done.done())
            assert not done.done()
        done.result()


def test_reports_run_on_replicas_and_wait_out_their_lag(ledger, tmp_path):
    settings = {"replica_database_url": ledger.replica_url, "replica_wait_seconds": 120}
    api, shop = client(ledger, **settings), new_id()
    holder, first_day = api.give(api.holder(), meal=100), datetime.now(ZONE).date()
    token = ledger.token("processor", shop)
    (tmp_path / "clearing.csv").write_text("external_id;amount\nlate;0,30\n")
    replica = ledger.servers.standbys[0].url("postgres")
    asking = "SELECT FROM pg_stat_activity WHERE usename LIKE '%api' AND application_name = 'bolso'"
    with ThreadPoolExecutor() as threads:
        with ledger.servers.replay_paused(-1):
            expect(api.buy(holder.card, 30, merchant_id=shop, token=token, external_id="late"), 201)
            period = f"--date={first_day}", f"--through={datetime.now(ZONE).date()}"
            file = str(tmp_path / "clearing.csv")
            payable = threads.submit(api.payable, shop)
            matched = threads.submit(
                ledger.run, "reconcile", file, *period, f"--processor={shop}", **settings
            )
            eventually(lambda: len(rows(replica, asking)) == 2 or payable.done() or matched.done())
        assert payable.result() == 30
        assert "1 of 1 rows match" in matched.result().stdout
    totals = expect(api.get("/v1/reports/trial-balance"), 200)
    assert totals["debits"] == totals["credits"] > 0
    said = api.log.read_text() + matched.result().stdout + matched.result().stderr
    assert [line for line in said.splitlines() if FELL_BACK in line] == []

    scans = "SELECT sum(seq_scan + idx_scan) FROM pg_stat_user_tables WHERE relname ~ '_events_'"
    name = ledger.database.value("SELECT current_database()")
    show_shards = "-c citus.show_shards_for_app_name_prefixes=*"
    standby = make_conninfo(ledger.servers.standbys[-1].url(name), options=show_shards)
    eventually(lambda: rows(standby, scans)[0][0])


def test_nothing_is_decided_from_a_replica(ledger):
    api = client(ledger, replica_database_url=ledger.replica_url, replica_wait_seconds=0)
    holder, shop = api.give(api.holder(), meal=100), new_id()
    replica = ledger.servers.standbys[-1].url(ledger.database.value("SELECT current_database()"))
    seen = f"SELECT balances FROM wallets WHERE wallet_id = '{holder.uuid}'"
    eventually(lambda: rows(replica, seen) == [({"meal": 100},)])
    with ledger.servers.replay_paused(-1):
        expect(api.buy(holder.card, 100, merchant_id=shop), 201)
        assert rows(replica, seen) == [({"meal": 100},)]
        assert expect(api.buy(holder.card, 1), 422)["code"] == "insufficient_funds"
        assert api.balances(holder) == {}
        assert FELL_BACK not in api.log.read_text()
        assert api.payable(shop) == 100
        assert "has no replica up to date" in api.log.read_text()
        worker = ledger.start("worker", replica_database_url=ledger.replica_url)
        api.settle(datetime.now(ZONE))
        worker.kill()
        assert api.payable(shop) == 0

    refused = ledger.run("verify", database_url=ledger.replica_url)
    assert refused.returncode == 1
    assert "hot standby" in refused.stderr


def test_a_report_survives_a_replica_that_is_not_there(ledger):
    wrong = ledger.replica_url.replace("dbname=", "dbname=no_")
    api = client(ledger, replica_database_url=wrong)
    assert api.payable(new_id()) == 0
    assert FELL_BACK in api.log.read_text()
    assert "BOLSO_REPLICA_DATABASE_URL" in ledger.run("verify", replica_database_url="x").stderr
