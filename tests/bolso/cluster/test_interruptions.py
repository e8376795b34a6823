"""Moves and splits that are cut short, under purchases."""

import re
import signal
from contextlib import ExitStack, contextmanager

import psycopg
import pytest

from tests.bolso.cluster.buying import buying
from tests.bolso.cluster.changing import assert_clean, seeded_api, wallet_of
from tests.sharding.own_cluster import own_cluster
from tests.support.client import expect
from tests.support.deployment import eventually
from tests.support.traffic import patiently

pytestmark = pytest.mark.drill

# Any write to the shard takes this lock.
WRITE_LOCK = "SELECT lock_shard_metadata(5, ARRAY[%s::bigint])"
# On the source, these have a row once it has blocked the writes, and once it is ready to commit.
MOMENTS = {
    "cutover": "SELECT FROM pg_locks WHERE objsubid = 8 AND mode = 'ExclusiveLock' AND granted",
    "commit": "SELECT FROM pg_prepared_xacts",
}
NOT_PREPARING = "FROM pg_stat_activity WHERE pid = %s AND query !~ '^PREPARE'"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with own_cluster(tmp_path_factory) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def api(cluster):
    return seeded_api(cluster)


@pytest.fixture(scope="module")
def isolated(cluster, api):
    """The wallet of card load-5, in a shard of its own. To isolate it again is a single move."""
    wallet = wallet_of(api, "load-5")
    cluster.json("isolate", wallet, "--yes")
    return wallet


def next_move(cluster, wallet):
    """The wallet's shard, the numbers of its worker and of the other one, and the command."""
    shard, port = cluster.place_of(wallet.removeprefix("wal_"))
    source = cluster.number_of(port)
    [target] = {1, 2} - {source}
    return shard, source, target, ("isolate", wallet, f"--to={cluster.address(target)}", "--yes")


@pytest.mark.parametrize("victim", ["source", "target", "coordinator", "command", "ctrl-c"])
def test_a_move_that_is_cut_short_loses_nothing_and_a_second_run_finishes(
    cluster, api, isolated, victim
):
    shard, source, target, move = next_move(cluster, isolated)
    with buying(api, ["load-5", "load-6"], may_wait=True):
        with ExitStack() as outage:
            with cluster.replication_paused(target):
                process = cluster.deployment.start("cluster", *move)
                # The target now has the tables and a subscription, and the source has a slot.
                cluster.wait_for_subscription(target)
                if victim in ("command", "ctrl-c"):
                    process.send_signal(signal.SIGKILL if victim == "command" else signal.SIGINT)
                    process.wait(120)
                else:
                    number = {"source": source, "target": target, "coordinator": 0}[victim]
                    outage.enter_context(cluster.killed(cluster.local.servers[number].port))
            assert process.wait(120)
        assert victim == "command" or "Run the command again" in process.log.read_text()
        second = cluster.json(*move)

    assert second["checked"][0]["shard_id"] == shard
    assert cluster.placement()[shard] == cluster.address(target)
    assert cluster.place_of(isolated.removeprefix("wal_"))[0] == shard
    assert_clean(cluster)


@pytest.mark.parametrize("victim", ["source", "coordinator"])
def test_a_move_does_not_wait_for_ever_for_a_frozen_node(cluster, isolated, victim):
    _, source, target, move = next_move(cluster, isolated)
    number = source if victim == "source" else 0
    with cluster.replication_paused(target):
        process = cluster.deployment.start("cluster", *move)
        cluster.wait_for_subscription(target)
        with cluster.frozen(cluster.local.servers[number].port):
            assert process.wait(120) == 1
    name = cluster.address(number) if number else "The coordinator"
    assert f"{name} stopped answering." in process.log.read_text()
    cluster.json(*move)
    assert_clean(cluster)


def test_commands_name_a_frozen_node(cluster, api):
    with cluster.frozen(cluster.local.servers[1].port):
        assert [finding["node"] for finding in cluster.findings("reachable")] == [
            cluster.address(1)
        ]
        assert f"reachable, on {cluster.address(1)}" in cluster.refusal("rebalance", "--yes")
        result = cluster.deployment.run("events", "status", timeout_seconds=2)
    assert f"A node stopped answering: {cluster.address(1)}." in result.stderr


def test_a_split_that_is_stopped_while_it_catches_up_crashes_no_node(cluster, api):
    wallet = wallet_of(api, "load-12")
    shard, source, target, _ = next_move(cluster, wallet)
    decoding = "SELECT FROM pg_stat_replication WHERE application_name ~ 'split' AND state ~ 'str'"
    with buying(api, ["load-12"] * 8), psycopg.connect(cluster.database.node_urls[0]) as writer:
        with cluster.replication_paused(target):
            process = cluster.deployment.start("cluster", "split", str(shard), "--yes")
            cluster.wait_for_subscription(target)
            # This keeps the split from ending before it is stopped.
            writer.execute(WRITE_LOCK, [shard])
        eventually(lambda: cluster.on(source, decoding), pause=0.01)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 1
    assert "was stopped" in process.log.read_text()
    assert_clean(cluster)
    assert cluster.placement()[shard] == cluster.address(source)


def test_a_transaction_in_the_way_of_a_cutover_stalls_no_purchase_for_good(cluster, api, isolated):
    shard, source, target, move = next_move(cluster, isolated)
    with buying(api, ["load-5"]), psycopg.connect(cluster.database.node_urls[source]) as idle:
        with cluster.replication_paused(target):
            process = cluster.deployment.start("cluster", *move)
            cluster.wait_for_subscription(target)
            assert "A change is running" in cluster.run("doctor").stdout
            idle.execute(WRITE_LOCK, [shard])
        eventually(lambda: "Trying again" in process.log.read_text())
    assert process.wait(120) == 0, process.log.read_text()
    assert_clean(cluster)


@contextmanager
def held_up(cluster, wallet, moment):
    """Starts a move, and holds it at that moment: the target then waits for a standby."""
    _, source, target, move = next_move(cluster, wallet)
    waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"

    def is_there():
        pids = cluster.on(target, waiting)
        if pids and cluster.on(source, MOMENTS[moment]):
            return True
        for pid in pids:
            cluster.on(target, f"SELECT pg_cancel_backend(pid) {NOT_PREPARING}", pid)

    with cluster.replication_paused(target):
        process = cluster.deployment.start("cluster", *move)
        cluster.wait_for_subscription(target)
        cluster.set_and_reload(target, synchronous_standby_names="nobody")
    try:
        eventually(is_there, pause=0.01)
        yield process
    finally:
        cluster.set_and_reload(target, synchronous_standby_names="''")


@pytest.mark.parametrize(
    ("moment", "stop_signal"),
    [("cutover", signal.SIGINT), ("cutover", signal.SIGKILL), ("commit", None)],
)
def test_a_target_that_freezes_blocks_the_shard_only_briefly(
    cluster, api, isolated, moment, stop_signal
):
    shard, source, target, move = next_move(cluster, isolated)
    # The API then knows the card, whose directory row may be on the target.
    expect(api.buy("load-5", 1), 201)
    with (
        held_up(cluster, isolated, moment) as process,
        cluster.frozen(cluster.local.servers[target].port),
    ):
        if stop_signal:
            process.send_signal(stop_signal)
        expect(patiently(api.buy, "load-5", 1), 201)
        assert process.wait(30)
    if stop_signal != signal.SIGKILL:
        news = f"{cluster.address(target)} stopped answering. Shard {shard} is on "
        assert news + cluster.address(source) in process.log.read_text()
    cluster.json(*move)
    assert cluster.placement()[shard] == cluster.address(target)
    assert_clean(cluster)


def test_a_coordinator_that_freezes_and_thaws_at_a_cutover_loses_no_write(cluster, api, isolated):
    shard, _, target, move = next_move(cluster, isolated)
    with buying(api, ["load-5"], may_wait=True):
        with ExitStack() as outage:
            with held_up(cluster, isolated, "cutover") as process:
                outage.enter_context(cluster.frozen(cluster.local.servers[0].port))
            expect(patiently(api.buy, "load-5", 1), 201)
        process.wait(120)
    assert re.search("Trying again|Run the command again", process.log.read_text())
    cluster.json(*move)
    assert cluster.placement()[shard] == cluster.address(target)
    assert_clean(cluster)
