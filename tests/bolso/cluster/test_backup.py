import json
import shutil
import signal
from contextlib import contextmanager
from functools import cache

import psutil
import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from app.ledger.pseudonyms import read_pseudonyms
from sharding.local.children import Children
from sharding.local.cluster import LocalCluster
from sharding.local.ports import free_ports
from sharding.local.server import Server
from tests.support.client import Client, expect
from tests.support.clusters import Database, Servers, rows
from tests.support.deployment import Deployment, eventually
from tests.support.traffic import Traffic

pytestmark = [pytest.mark.drill, pytest.mark.both_engines]
only_citus = pytest.mark.parametrize("engine", ["citus"])
only_plain = pytest.mark.parametrize("engine", ["postgres"])

SLOTS = "SELECT FROM pg_replication_slots"
COPYING = "SELECT FROM pg_stat_progress_basebackup WHERE backup_streamed > 0"


@pytest.fixture
def taken(cluster):
    return backup_under_load(cluster)


@cache
def backup_under_load(cluster):
    """Returns its folder, the load, and the numbers of approvals that it may hold."""
    folder = cluster.deployment.folder / "under load"
    with Traffic(cluster.api, cluster.holders).flowing() as traffic:
        before = len(traffic.approved)
        cluster.json("backup", folder, "--yes")
        after = len(traffic.approved)
    return folder, traffic, range(before, after + 2)


@contextmanager
def deployment_on(database, folder):
    deployment = Deployment(database, folder)
    try:
        yield deployment
    finally:
        deployment.stop()


@contextmanager
def opened(folder):
    """As `bolso dev --dir` does."""
    cluster = LocalCluster(folder, may_grow=True)
    with cluster.running():
        database = Database([s.url("bolso") for s in cluster.servers], cluster.service_url)
        with deployment_on(database, folder) as deployment:
            yield deployment
    shutil.rmtree(folder)


def test_a_backup_under_load_is_restored_at_one_instant(cluster, api, holders, taken, tmp_path):
    folder, traffic, possible = taken
    cluster.json("restore", folder, tmp_path / "copy", "--yes")
    with opened(tmp_path / "copy") as copy:
        kept = traffic.stored(copy.database)
        assert len(kept) in possible
        assert kept == traffic.approved[: len(kept)]
        assert read_pseudonyms(copy.database.service_url) == read_pseudonyms(
            api.database.service_url
        )
        verdict = copy.run("verify")
        assert verdict.returncode == 0, verdict.stdout

        copy.start("worker")
        served = Client(copy, [copy.start_api().url])
        for holder in holders:
            expect(served.buy(holder.card, 1, external_id="only-in-the-copy"), 201)
        waiting = "SELECT FROM funding_pages WHERE credited_at IS NULL"
        eventually(lambda: not copy.database.rows(waiting))
        ordered = copy.database.value("SELECT sum(total) FROM funding_orders")
        assert sum(served.balances(holder).get("food", 0) for holder in holders) == ordered
        assert copy.run("cluster", "doctor").returncode == 0
        with pytest.raises(psycopg.OperationalError, match="password"):
            rows(make_conninfo(copy.database.admin_url, password=cluster.local.config.password), "")
    assert not api.database.rows("SELECT FROM requests WHERE external_id = 'only-in-the-copy'")


@only_plain
def test_a_ledger_of_another_name_is_restored_for_bolso_dev(cluster, tmp_path):
    other = Deployment(Servers([cluster.database.admin_url]).new_database(), tmp_path)
    assert other.run("cluster", "backup", str(tmp_path / "backup"), "--yes").returncode == 0
    cluster.json("restore", tmp_path / "backup", tmp_path / "copy", "--yes")
    with opened(tmp_path / "copy") as copy:
        assert rows(copy.database.service_url, "TABLE ledger") == other.database.rows(
            "TABLE ledger"
        )
    shutil.rmtree(tmp_path)


def test_a_backup_is_private_and_its_list_of_contents_holds_no_secret(cluster, taken):
    folder = taken[0]
    assert [path for path in (folder, *folder.rglob("*")) if path.stat().st_mode & 0o077] == []
    assert cluster.local.config.password not in (folder / "backup.json").read_text()


@only_citus
def test_a_copy_at_given_addresses_has_no_tie_to_the_original(cluster, holders, tmp_path):
    old = [cluster.address(n) for n in range(3)]
    link = make_conninfo(cluster.database.node_urls[1])
    cluster.on(
        0, f"CREATE SUBSCRIPTION tie CONNECTION '{link}' PUBLICATION p WITH (connect = false)"
    )
    cluster.on(
        0, "INSERT INTO pg_dist_poolinfo SELECT nodeid, 'port=' || nodeport FROM pg_dist_node"
    )
    cluster.on(0, "ALTER SYSTEM SET archive_command = 'to the archive of the original'")
    cluster.on(0, "ALTER SYSTEM SET synchronous_standby_names = 'of_the_original'")
    cluster.json("backup", tmp_path / "backup", "--yes")
    cluster.on(0, "ALTER SYSTEM RESET synchronous_standby_names")
    cluster.on(0, "ALTER SUBSCRIPTION tie SET (slot_name = NONE); DROP SUBSCRIPTION tie")
    cluster.on(0, "DELETE FROM pg_dist_poolinfo")

    def restore(ports, *more):
        moves = [f"--address={a}=127.0.0.1:{port}" for a, port in zip(old, ports, strict=False)]
        return "restore", tmp_path / "backup", *more, *moves, "--yes"

    ports = free_ports(3)
    assert "Give each of these nodes" in cluster.refusal(*restore(ports[:2], tmp_path / "no"))
    assert "Give each of these nodes" in cluster.refusal(*restore(ports[:1] * 3, tmp_path / "no"))
    alive = [*ports[:2], cluster.local.servers[2].port]
    assert "A server answers" in cluster.refusal(*restore(alive, tmp_path / "no"))

    children, original, urls = Children(tmp_path), cluster.local.servers[0], []
    with children.owned():
        for number, port in enumerate(ports):
            machine = tmp_path / f"machine-{number}"
            cluster.json(*restore(ports, machine, f"--only={old[number]}"))
            [data] = machine.iterdir()
            server = Server(original.installation, data, port, original.password, True)
            server.start(children)
            server.wait_until_ready()
            urls.append(server.url("bolso"))
        for url in urls:
            assert rows(url, "SELECT nodeport FROM pg_dist_node ORDER BY groupid") == [
                (port,) for port in ports
            ]
            assert not rows(url, "SELECT FROM pg_dist_poolinfo")
        assert rows(urls[0], "SELECT subenabled, subconninfo FROM pg_subscription") == [(False, "")]
        command = "SELECT boot_val = reset_val FROM pg_settings WHERE name = 'archive_command'"
        assert rows(urls[0], command) == [(True,)]
        # Patroni writes postgresql.conf, and nothing may outrank it.
        standbys = "SELECT setting, sourcefile FROM pg_settings WHERE name ~ '^synchronous_standby'"
        [(names, source)] = rows(urls[0], standbys)
        assert (names, source.rpartition("/")[2]) == ("", "postgresql.conf")
        service = make_conninfo(cluster.database.service_url, port=ports[0])
        assert rows(service, "SELECT count(*) > 2 FROM wallets") == [(True,)]
    shutil.rmtree(tmp_path)


@only_citus
def test_an_open_write_is_waited_for_and_a_two_phase_commit_is_finished(
    cluster, api, holders, tmp_path
):
    gid = "citus_0_1_999999_0"
    # As if the coordinator had decided to commit, and had not yet told the worker.
    cluster.set_and_restart(0, citus__recover_2pc_interval=-1)
    here_only = "SET citus.enable_ddl_propagation = off"
    cluster.on(1, f"{here_only}; BEGIN; CREATE SCHEMA decided; PREPARE TRANSACTION '{gid}'")
    cluster.on(0, "INSERT INTO pg_dist_transaction VALUES (1, %s)", [gid])
    with Traffic(api, holders).flowing() as traffic:
        with psycopg.connect(cluster.database.node_urls[2]) as writer:
            writer.execute("INSERT INTO card_directory VALUES (md5('late')::uuid, NULL, true)")
            backup = cluster.deployment.start(
                "cluster", "backup", str(tmp_path / "backup"), "--yes"
            )
            eventually(lambda: "Trying again" in backup.log.read_text())
            traffic.await_more()
            assert backup.poll() is None
        assert backup.wait(120) == 0, backup.log.read_text()
    cluster.on(0, "SELECT recover_prepared_transactions()")

    cluster.json("restore", tmp_path / "backup", tmp_path / "copy", "--yes")
    with opened(tmp_path / "copy") as copy:
        assert copy.database.rows("SELECT FROM card_directory WHERE card_ref = md5('late')::uuid")
        decided = "SELECT FROM pg_namespace WHERE nspname = 'decided'"
        copy.database.rows("SELECT recover_prepared_transactions()")
        assert rows(copy.database.node_urls[1], decided)
    shutil.rmtree(tmp_path)


@only_citus
@pytest.mark.parametrize("victim", ["ctrl-c", "command", "node"])
def test_a_backup_that_is_cut_short_leaves_nothing_that_passes_for_one(cluster, victim, tmp_path):
    folder = tmp_path / "backup"
    backup = cluster.deployment.start("cluster", "backup", str(folder), "--max-rate=0.2", "--yes")
    eventually(lambda: all(cluster.on(number, COPYING) for number in range(3)), pause=0.2)
    copiers = psutil.Process(backup.pid).children()
    assert len(copiers) == 3
    assert cluster.local.config.password not in str([copier.cmdline() for copier in copiers])
    if victim == "node":
        with cluster.killed(cluster.local.servers[2].port):
            backup.wait(120)
            assert "Every node must be up" in cluster.refusal("backup", folder, "--yes")
    elif victim == "ctrl-c":
        assert "or a backup" in cluster.refusal("rebalance", "--yes")
        backup.send_signal(signal.SIGINT)
    else:
        for process in (backup, *copiers):
            process.kill()
    assert backup.wait(120)
    assert "Traceback" not in backup.log.read_text()
    assert victim != "ctrl-c" or "It was stopped" in backup.log.read_text()
    eventually(lambda: not any(cluster.on(n, SLOTS) or cluster.on(n, COPYING) for n in range(3)))
    if victim == "command":
        [draft] = tmp_path.iterdir()
        assert "no finished backup" in cluster.refusal("restore", draft, tmp_path / "copy", "--yes")
        assert "left by a killed run" in cluster.refusal("backup", folder, "--yes")
    else:
        assert list(tmp_path.iterdir()) == []


def _flip(content):
    return content[:100] + bytes([content[100] ^ 1]) + content[101:]


@only_plain
@pytest.mark.parametrize(
    ("pattern", "change"),
    [
        ("node-0/data/base/*/1259", _flip),
        ("node-0/data/base/*/1259", None),
        ("node-0/data/backup_manifest", _flip),
        ("node-0/wal/*", _flip),
        ("node-0/wal/*", None),
        ("backup.json", lambda content: content[:-9]),
    ],
)
def test_damage_is_found_before_anything_is_restored(cluster, taken, tmp_path, pattern, change):
    path = max(taken[0].glob(pattern))
    whole = path.read_bytes()
    path.rename(aside := tmp_path / "aside")
    try:
        if change:
            path.write_bytes(change(whole))
        assert "damaged" in cluster.refusal("restore", taken[0], tmp_path / "copy", "--yes")
    finally:
        aside.rename(path)
    assert list(tmp_path.iterdir()) == []


def test_what_is_refused_or_only_planned_changes_nothing(cluster, taken, tmp_path):
    new = tmp_path / "new"
    assert "exists" in cluster.refusal("backup", taken[0], "--yes")
    assert "exists" in cluster.refusal("restore", taken[0], tmp_path, "--yes")
    assert "add --yes" in cluster.refusal("backup", new)
    assert "OLD=NEW" in cluster.refusal("restore", taken[0], new, "--address=a:1", "--yes")
    service = cluster.database.service_url
    result = cluster.deployment.run("cluster", "backup", str(new), admin_database_url=service)
    assert "must name a superuser" in result.stderr
    nodes = 3 if cluster.database.is_citus else 1
    assert len(cluster.json("backup", new, "--dry-run")["nodes"]) == nodes
    point = json.loads((taken[0] / "backup.json").read_text())["point"]
    assert cluster.json("restore", taken[0], new, "--dry-run")["point"] == point
    assert list(tmp_path.iterdir()) == []
    assert len(cluster.json("restore-point", "--yes")["point"]["positions"]) == nodes
