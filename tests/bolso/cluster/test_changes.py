import json
import re
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import psycopg
import pytest

from app.ledger.pseudonyms import read_pseudonyms
from app.operations.cluster.integrity import LedgerIntegrityCheck
from app.operations.cluster.ledger import connect_to_coordinator
from sharding.cluster.coordinator import DamageError
from tests.support.client import Client, expect, new_id
from tests.support.deployment import eventually

LEFT_OVER = """
    SELECT slot_name::text FROM pg_replication_slots UNION ALL SELECT subname FROM pg_subscription
    UNION ALL SELECT pubname FROM pg_publication UNION ALL SELECT object_name FROM pg_dist_cleanup
"""


@pytest.fixture(scope="module")
def api(dba):
    # So that only the commands drop old copies, and no test races Citus for one.
    dba.on(0, "ALTER SYSTEM SET citus.defer_shard_delete_interval = -1")
    dba.on(0, "SELECT pg_reload_conf()")
    url = dba.deployment.environment["BOLSO_API_URL"] = dba.deployment.start_api().url
    assert dba.deployment.run("load", "seed", "--wallets=300").returncode == 0
    return Client(dba.deployment, [url])


def wallet_of(api, card):
    return expect(api.get(f"/v1/cards/{card}"), 200)["wallet_id"]


@contextmanager
def buying(api, cards, may_wait=False):
    """Purchases go on meanwhile, and each approval must be in the ledger once."""
    stop, prefix, approved = Event(), new_id(), []

    def buy(card):
        while not stop.wait(0.01):
            name = f"{prefix}-{new_id()}"
            while (answer := api.buy(card, 1, external_id=name)).status_code == 503 and may_wait:
                pass
            expect(answer, 201)
            approved.append(name)

    with ThreadPoolExecutor(len(cards)) as threads:
        buyers = [threads.submit(buy, card) for card in cards]
        try:
            yield
        finally:
            stop.set()
    for buyer in buyers:
        buyer.result()
    query = "SELECT external_id FROM ledger_events WHERE external_id ^@ %s"
    assert approved
    assert sorted(name for (name,) in api.database.rows(query, [prefix])) == sorted(approved)


def assert_clean(dba):
    assert [dba.on(n, LEFT_OVER) for n in range(len(dba.local.servers))] == [[]] * len(
        dba.local.servers
    )
    findings = [f for f in dba.json("doctor")["findings"] if "may leak" not in f["problem"]]
    assert {finding["check"] for finding in findings} == {"audit"}


def drop_orphans(dba, port):
    number = [server.port for server in dba.local.servers].index(port)
    with psycopg.connect(dba.database.node_urls[number]) as connection:
        connection.execute("SET citus.show_shards_for_app_name_prefixes = '*'")
        for (name,) in connection.execute(
            r"SELECT relname FROM pg_class WHERE relkind IN ('r', 'p') AND relname ~ '_\d{6}$'"
            " AND right(relname, 6)::bigint NOT IN (SELECT shardid FROM pg_dist_shard)"
        ).fetchall():
            connection.execute(f"DROP TABLE IF EXISTS {name}")


def test_status_and_locate_find_a_hot_wallet(dba, api):
    wallet = wallet_of(api, "load-1")
    with buying(api, ["load-1"]):
        status = dba.json("status")
        assert wallet in dba.run("status", "--shards", "--seconds=1").stdout
    place = dba.json("locate", wallet)
    shard, port = dba.place_of(wallet.removeprefix("wal_"))
    assert (place["shard_id"], place["node"]) == (shard, f"127.0.0.1:{port}")
    assert status["hottest_wallets"][0]["wallet"] == wallet
    assert max(status["shards"], key=lambda s: s["writes_per_second"])["shard_id"] == shard
    assert [node["shards"] for node in status["nodes"]] == [0, 16, 16]
    assert status["skew"]["writes"] > 1.5


def test_what_is_refused_or_only_planned_changes_nothing(dba, api):
    before = dba.placement(), dba.on(0, "TABLE pg_dist_node")
    for arguments, words in [
        (("remove-node", dba.address(1), "--yes"), "still has 16 shards"),
        (("remove-node", dba.address(0), "--yes"), "is the coordinator"),
        (("drain", dba.address(3), "--yes"), "is not in the cluster"),
        (("drain", dba.address(1)), "add --yes"),
        (("add-node", "nonsense", "--yes"), "HOST:PORT"),
        (("split", 7, "--yes"), "no shard 7"),
        (("isolate", "wal_" + "0" * 8 + "-0000" * 3 + "-" + "0" * 12, "--yes"), "no wallet"),
    ]:
        assert words in dba.refusal(*arguments)
    plan = dba.json("drain", dba.address(1), "--dry-run")["plan"]
    assert {(s["source"], s["target"]) for s in plan["steps"]} == {(dba.address(1), dba.address(2))}
    assert (len(plan["steps"]), plan["bytes"] > 0) == (16, True)
    assert dba.json("add-node", dba.address(3), "--dry-run")["dry_run"]
    assert (dba.placement(), dba.on(0, "TABLE pg_dist_node")) == before


def test_rebalancing_by_load_parts_busy_shards(dba, api):
    by_shard = {}
    for card in (f"load-{n}" for n in range(1, 40)):
        shard, port = dba.place_of(wallet_of(api, card).removeprefix("wal_"))
        if port == dba.local.servers[1].port:
            by_shard[shard] = card
    busy = dict(list(by_shard.items())[:4])
    with buying(api, list(busy.values())):
        plan = dba.json("rebalance", "--by=load", "--seconds=4", "--yes")["plan"]
    assert plan["skew_after"]["writes"] < plan["skew_before"]["writes"]
    assert {dba.placement()[shard] for shard in busy} == {dba.address(1), dba.address(2)}


@pytest.mark.parametrize("victim", ["source", "target", "coordinator", "command", "ctrl-c"])
def test_a_move_that_is_cut_short_loses_nothing_and_a_second_run_finishes(dba, api, victim):
    wallet = wallet_of(api, "load-5")
    key = wallet.removeprefix("wal_")
    dba.json("isolate", wallet, "--yes")
    shard, port = dba.place_of(key)
    source, target = (1, 2) if port == dba.local.servers[1].port else (2, 1)
    move = ("cluster", "isolate", wallet, f"--to={dba.address(target)}", "--yes")

    with buying(api, ["load-5", "load-6"], may_wait=True):
        process = dba.deployment.start(*move)
        # In mid-move: the target has the tables and a subscription, and the source a slot.
        eventually(lambda: dba.on(target, "SELECT FROM pg_subscription"), pause=0.005)
        if victim in ("command", "ctrl-c"):
            process.send_signal(signal.SIGKILL if victim == "command" else signal.SIGINT)
        else:
            number = {"source": source, "target": target, "coordinator": 0}[victim]
            with dba.killed(dba.local.servers[number].port):
                process.wait(120)
        assert process.wait(120)
        assert victim == "command" or "Run the command again" in process.log.read_text()
        second = dba.json(*move[1:])

    assert second["checked"][0]["shard_id"] == shard
    assert dba.place_of(key) == (shard, dba.local.servers[target].port)
    assert_clean(dba)


def test_a_transaction_in_the_way_of_a_cutover_stalls_no_purchase_for_good(dba, api):
    wallet = wallet_of(api, "load-5")
    dba.json("isolate", wallet, "--yes")
    shard, port = dba.place_of(wallet.removeprefix("wal_"))
    source, target = (1, 2) if port == dba.local.servers[1].port else (2, 1)
    process = dba.deployment.start(
        "cluster", "isolate", wallet, f"--to={dba.address(target)}", "--yes"
    )
    with buying(api, ["load-5"]), psycopg.connect(dba.database.node_urls[source]) as idle:
        eventually(lambda: dba.on(target, "SELECT FROM pg_subscription"), pause=0.005)
        # The lock that any write to the shard takes.
        idle.execute("SELECT lock_shard_metadata(5, ARRAY[%s::bigint])", [shard])
        eventually(lambda: "Trying again" in process.log.read_text())
        assert "A change is running" in dba.run("doctor").stdout
    assert process.wait(120) == 0, process.log.read_text()
    assert_clean(dba)


def test_a_check_that_sees_a_lost_event_stops_a_split_which_later_carries_on(dba, api):
    wallet = wallet_of(api, "load-9")
    key = wallet.removeprefix("wal_")
    shard, port = dba.place_of(key)
    dba.on(0, "UPDATE wallets SET version = version + 1 WHERE wallet_id = %s", [key])
    assert f"wallet {wallet} does not match its events" in dba.refusal("split", shard, "--yes")
    dba.on(0, "UPDATE wallets SET version = version - 1 WHERE wallet_id = %s", [key])
    [kept] = [f for f in dba.json("doctor")["findings"] if f["check"] == "orphaned_shards"]
    assert kept["node"] == f"127.0.0.1:{port}"
    drop_orphans(dba, port)
    again = dba.json("split", shard, "--yes")
    assert [len(checked["shards"]) for checked in again["checked"]] == [2, 1, 1]
    assert {dba.placement()[part] for part in again["checked"][0]["shards"]} == {
        f"127.0.0.1:{port}"
    }


def test_a_shard_is_split_while_its_wallet_is_updated_all_the_time(dba, api):
    key = wallet_of(api, "load-11").removeprefix("wal_")
    shard, port = dba.place_of(key)
    with buying(api, ["load-11"] * 3):
        proof = dba.json("split", shard, "--yes")["checked"][0]["proof"]
    assert re.search("The [1-9][0-9]* wallets written meanwhile have all", proof)
    assert shard not in dba.placement()
    assert dba.place_of(key)[1] == port


def test_the_check_sees_a_last_write_that_only_the_old_copy_has(dba, api):
    audit = LedgerIntegrityCheck()
    with connect_to_coordinator(dba.database.admin_url) as coordinator:
        place = dba.place_of(wallet_of(api, "load-12").removeprefix("wal_"))[0]
        shards = [shard for shard in coordinator.shards() if shard.shard_id == place]
        before = audit.measure(coordinator, shards)
        expect(api.buy("load-12", 1), 201)
        before |= audit.witness(coordinator, shards[0], before)
        assert "have all of those writes" in audit.compare(coordinator, shards, before)
        before["latest"][0]["version"] += 1
        with pytest.raises(DamageError, match="1 wallets lack their last write"):
            audit.compare(coordinator, shards, before)


def test_the_drill_from_two_workers_to_three_and_back(dba, api):
    shards = len(dba.placement())
    spares = f"--spares={dba.address(3)}"
    result = dba.deployment.run("load", "drill", spares, "--rate=50", "--json")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["shards_changed"] >= 2 * 10 + 2
    assert Counter(dba.placement().values()).keys() == {dba.address(1), dba.address(2)}
    assert len(dba.placement()) == shards + 3

    # A node that has left can join again, and can leave when it is dead.
    dba.json("add-node", dba.address(3), "--yes")
    assert_clean(dba)
    with dba.killed(dba.local.servers[3].port):
        assert "DOWN" in dba.run("status", "--seconds=1").stdout
        dba.json("remove-node", dba.address(3), "--yes")
    eventually(lambda: dba.run("doctor").returncode == 0)


def test_a_plain_ledger_is_distributed_in_place_and_then_grows(plain_dba):
    dba, deployment = plain_dba, plain_dba.deployment
    deployment.start("worker")
    api = Client(deployment, [deployment.start_api().url])
    holder = api.holder(meal=10**6)
    expect(api.buy(holder.card, 500, external_id="hold", capture=False), 201)
    reader = deployment.token("cardholder", wallet_id=holder.wallet)
    key = read_pseudonyms(dba.database.service_url)

    # As after a `distribute` that was stopped.
    dba.on(0, "CREATE EXTENSION citus")
    assert "plain PostgreSQL" in deployment.run("migrate").stdout

    with buying(api, [holder.card], may_wait=True):
        assert "Writes paused for" in dba.json("distribute", "--yes")["result"]
        assert Counter(dba.placement().values()) == {dba.address(0): 32}
        assert dba.database.value("SELECT pg_relation_size('requests')") == 0
        expect(api.get(f"/v1/wallets/{holder.wallet}/statement", reader), 200)
        assert dba.json("distribute", "--yes")["result"] == "Nothing was changed."
        [alone] = dba.json("split", dba.place_of(holder.uuid)[0], "--yes")["plan"]["steps"]
        assert alone["blocks_writes"]
        dba.json("add-node", dba.address(1), "--yes")
        dba.json("isolate", holder.wallet, f"--to={dba.address(1)}", "--yes")

    assert read_pseudonyms(dba.database.service_url) == key
    assert dba.json("locate", holder.wallet)["node"] == dba.address(1)
    assert api.buy(holder.card, 500, external_id="hold", capture=False).headers[
        "Idempotent-Replayed"
    ]
    expect(api.send("captures", holder.card, amount=500, original_external_id="hold"), 201)
    assert api.balances(holder, "held") == {}
    assert "routing_through_coordinator" not in deployment.processes[1].log.read_text()[-300:]
    with pytest.raises(psycopg.errors.RestrictViolation):
        dba.on(0, "DELETE FROM ledger_events")
    assert_clean(dba)
