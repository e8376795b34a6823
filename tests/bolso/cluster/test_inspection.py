"""The commands that only look or plan, and the check that follows each step of a change."""

import pytest
from psycopg.conninfo import make_conninfo

from app.operations.cluster.integrity import LedgerIntegrityCheck
from app.operations.cluster.ledger import connect_to_coordinator
from sharding.cluster.coordinator import DamageError
from tests.bolso.cluster.buying import buying
from tests.support.client import Client, expect
from tests.support.clusters import SHARDS
from tests.support.deployment import eventually

PER_WORKER = SHARDS // 2


@pytest.fixture(scope="module")
def cluster(citus_cluster):
    return citus_cluster


@pytest.fixture(scope="module")
def api(cluster):
    return Client(cluster.deployment, [cluster.deployment.start_api().url])


@pytest.fixture(scope="module")
def holder(api):
    return api.give(api.holder(), meal=10**6)


def test_status_and_locate_find_a_hot_wallet(cluster, api, holder):
    def status_with_writes():
        # PostgreSQL publishes its counters late, so a short watch can miss the writes.
        status = cluster.json("status", "--seconds=1")
        return status["hottest_wallets"] and status["skew"]["writes"] > 1.5 and status

    with buying(api, [holder.card]):
        eventually(lambda: holder.wallet in cluster.run("status", "--shards", "--seconds=1").stdout)
        status = eventually(status_with_writes)
    place = cluster.json("locate", holder.wallet)
    shard, port = cluster.place_of(holder.uuid)
    assert (place["shard_id"], place["node"]) == (shard, f"127.0.0.1:{port}")
    assert status["hottest_wallets"][0]["wallet"] == holder.wallet
    assert max(status["shards"], key=lambda s: s["writes_per_second"])["shard_id"] == shard
    assert [node["shards"] for node in status["nodes"]] == [0, PER_WORKER, PER_WORKER]


def test_what_is_refused_or_only_planned_changes_nothing(cluster):
    def alias(number):
        return cluster.address(number).replace("127.0.0.1", "localhost")

    before, first = (cluster.placement(), cluster.on(0, "TABLE pg_dist_node")), cluster.address(0)
    for arguments, words in [
        (("remove-node", cluster.address(1), "--yes"), f"still has {PER_WORKER} shards"),
        (("remove-node", cluster.address(0), "--yes"), "is the coordinator"),
        (("drain", cluster.address(3), "--yes"), "is not in the cluster"),
        (("drain", cluster.address(1)), "add --yes"),
        (("add-node", "nonsense", "--yes"), "HOST:PORT"),
        (("add-node", alias(0), "--yes"), f"the coordinator itself, under the name {first}"),
        (("add-node", alias(1), "--yes"), f"a worker already, under the name {cluster.address(1)}"),
        (("split", 7, "--yes"), "no shard 7"),
        (("isolate", "wal_" + "0" * 8 + "-0000" * 3 + "-" + "0" * 12, "--yes"), "no wallet"),
    ]:
        assert words in cluster.refusal(*arguments)
    plan = cluster.json("drain", cluster.address(1), "--dry-run")["plan"]
    assert {(s["source"], s["target"]) for s in plan["steps"]} == {
        (cluster.address(1), cluster.address(2))
    }
    assert (len(plan["steps"]), plan["bytes"] > 0) == (PER_WORKER, True)
    assert cluster.json("add-node", cluster.address(3), "--dry-run")["dry_run"]
    assert "is the coordinator" in cluster.json("add-node", first, "--dry-run")["summary"]
    assert (cluster.placement(), cluster.on(0, "TABLE pg_dist_node")) == before


def test_the_admins_url_must_lead_to_a_ledgers_coordinator(cluster):
    urls = cluster.database.node_urls
    empty = make_conninfo(urls[0], dbname="template1")
    for url, words in [(urls[1], "leads to a Citus worker"), (empty, "has no ledger")]:
        result = cluster.deployment.run("cluster", "doctor", admin_database_url=url)
        assert (result.returncode, words in result.stderr) == (1, True), result.stderr


def test_a_node_with_another_ledger_may_not_join(cluster):
    cluster.on(3, "CREATE TABLE ledger AS SELECT gen_random_uuid() AS ledger_id")
    assert "another cluster" in cluster.refusal("add-node", cluster.address(3), "--yes")
    cluster.on(3, "DROP TABLE ledger")


def test_the_check_sees_a_last_write_that_only_the_old_copy_has(cluster, api, holder):
    check = LedgerIntegrityCheck()
    with connect_to_coordinator(cluster.database.admin_url) as coordinator:
        place = cluster.place_of(holder.uuid)[0]
        shards = [shard for shard in coordinator.shards() if shard.shard_id == place]
        before = check.measure(coordinator, shards)
        expect(api.buy(holder.card, 1), 201)
        before |= check.read_old_copy(coordinator, shards[0], before)
        assert "have all of those writes" in check.compare(coordinator, shards, before)
        before["latest"][0]["version"] += 1
        with pytest.raises(DamageError, match="1 wallets lack their last write"):
            check.compare(coordinator, shards, before)


def test_the_size_of_an_unreachable_shard_is_unknown(cluster, api):
    with cluster.killed(cluster.local.servers[1].port):
        status = cluster.json("status", "--seconds=1")
        text = cluster.run("status", "--shards", "--seconds=1").stdout
        drawn = expect(api.get("/v1/cluster"), 200)
        assert "reachable" in cluster.refusal("drain", cluster.address(1), "--dry-run")
    for part in (*status["nodes"], *status["shards"], *drawn["nodes"], *drawn["shards"]):
        is_down = part["node"] == cluster.address(1)
        assert (part["bytes"] is None, part["writes_per_second"] is None) == (is_down, is_down)
    assert status["skew"] == {"shards": 1, "bytes": None, "writes": None}
    lines = [line for line in text.splitlines() if "%" in line and cluster.address(1) in line]
    assert [line.count("unknown") for line in lines] == [2] * PER_WORKER
    assert "DOWN" in text
