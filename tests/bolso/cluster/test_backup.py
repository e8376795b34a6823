import json
import shutil
import signal
from contextlib import contextmanager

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
from tests.support.traffic import Traffic, holders_on_each_node

only_citus = pytest.mark.parametrize("any_dba", ["citus"], indirect=True)
only_plain = pytest.mark.parametrize("any_dba", ["postgres"], indirect=True)

SLOTS = "SELECT FROM pg_replication_slots"
COPYING = "SELECT FROM pg_stat_progress_basebackup WHERE backup_streamed > 0"


@pytest.fixture(scope="module")
def api(any_dba):
    any_dba.deployment.start("worker")
    return Client(any_dba.deployment, [any_dba.deployment.start_api().url])


@pytest.fixture(scope="module")
def holders(api):
    return holders_on_each_node(api, meal=10**6)


@pytest.fixture(scope="module")
def taken(any_dba, api, holders, tmp_path_factory):
    """A backup under load, the load, and how many approvals came before and by its end."""
    folder = tmp_path_factory.mktemp("backups") / "under load"
    with Traffic(api, holders).flowing() as traffic:
        before = len(traffic.approved)
        any_dba.json("backup", folder, "--yes")
        after = len(traffic.approved)
    yield folder, traffic, range(before, after + 2)
    shutil.rmtree(folder)


@contextmanager
def deployed(database, folder):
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
        with deployed(database, folder) as deployment:
            yield deployment
    shutil.rmtree(folder)


def test_a_backup_under_load_is_restored_at_one_instant(any_dba, api, holders, taken, tmp_path):
    folder, traffic, possible = taken
    any_dba.json("restore", folder, tmp_path / "copy", "--yes")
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
            rows(make_conninfo(copy.database.admin_url, password=any_dba.local.config.password), "")
    assert not api.database.rows("SELECT FROM requests WHERE external_id = 'only-in-the-copy'")


@only_plain
def test_a_ledger_of_another_name_is_restored_for_bolso_dev(any_dba, deploy, tmp_path):
    other = deploy(Servers([any_dba.database.admin_url]))
    assert other.run("cluster", "backup", str(tmp_path / "backup"), "--yes").returncode == 0
    any_dba.json("restore", tmp_path / "backup", tmp_path / "copy", "--yes")
    with opened(tmp_path / "copy") as copy:
        assert rows(copy.database.service_url, "TABLE ledger") == other.database.rows(
            "TABLE ledger"
        )
    shutil.rmtree(tmp_path)


def test_a_backup_is_private_and_its_list_of_contents_holds_no_secret(any_dba, taken):
    folder = taken[0]
    assert [path for path in (folder, *folder.rglob("*")) if path.stat().st_mode & 0o077] == []
    assert any_dba.local.config.password not in (folder / "backup.json").read_text()


@only_citus
def test_a_copy_at_given_addresses_has_no_tie_to_the_original(any_dba, holders, tmp_path):
    dba, old = any_dba, [any_dba.address(n) for n in range(3)]
    link = make_conninfo(dba.database.node_urls[1])
    dba.on(0, f"CREATE SUBSCRIPTION tie CONNECTION '{link}' PUBLICATION p WITH (connect = false)")
    dba.on(0, "INSERT INTO pg_dist_poolinfo SELECT nodeid, 'port=' || nodeport FROM pg_dist_node")
    dba.on(0, "ALTER SYSTEM SET archive_command = 'to the archive of the original'")
    dba.on(0, "ALTER SYSTEM SET synchronous_standby_names = 'of_the_original'")
    dba.json("backup", tmp_path / "backup", "--yes")
    dba.on(0, "ALTER SYSTEM RESET synchronous_standby_names")
    dba.on(0, "ALTER SUBSCRIPTION tie SET (slot_name = NONE); DROP SUBSCRIPTION tie")
    dba.on(0, "DELETE FROM pg_dist_poolinfo")

    def restore(ports, *more):
        moves = [f"--address={a}=127.0.0.1:{port}" for a, port in zip(old, ports, strict=False)]
        return "restore", tmp_path / "backup", *more, *moves, "--yes"

    ports = free_ports(3)
    assert "Give each of these nodes" in dba.refusal(*restore(ports[:2], tmp_path / "no"))
    assert "Give each of these nodes" in dba.refusal(*restore(ports[:1] * 3, tmp_path / "no"))
    alive = [*ports[:2], dba.local.servers[2].port]
    assert "A server answers" in dba.refusal(*restore(alive, tmp_path / "no"))

    children, original, urls = Children(tmp_path), dba.local.servers[0], []
    with children.owned():
        for number, port in enumerate(ports):
            machine = tmp_path / f"machine-{number}"
            dba.json(*restore(ports, machine, f"--only={old[number]}"))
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
        service = make_conninfo(dba.database.service_url, port=ports[0])
        assert rows(service, "SELECT count(*) > 2 FROM wallets") == [(True,)]
    shutil.rmtree(tmp_path)


@only_citus
def test_an_open_write_is_waited_for_and_a_two_phase_commit_is_finished(
    any_dba, api, holders, tmp_path
):
    dba, gid = any_dba, "citus_0_1_999999_0"
    # As if the coordinator had decided to commit, and had not yet told the worker.
    dba.alter_system(0, citus__recover_2pc_interval=-1)
    here_only = "SET citus.enable_ddl_propagation = off"
    dba.on(1, f"{here_only}; BEGIN; CREATE SCHEMA decided; PREPARE TRANSACTION '{gid}'")
    dba.on(0, "INSERT INTO pg_dist_transaction VALUES (1, %s)", [gid])
    with Traffic(api, holders).flowing() as traffic:
        with psycopg.connect(dba.database.node_urls[2]) as writer:
            writer.execute("INSERT INTO card_directory VALUES (md5('late')::uuid, NULL, true)")
            backup = dba.deployment.start("cluster", "backup", str(tmp_path / "backup"), "--yes")
            eventually(lambda: "Trying again" in backup.log.read_text())
            traffic.await_more()
            assert backup.poll() is None
        assert backup.wait(120) == 0, backup.log.read_text()
    dba.on(0, "SELECT recover_prepared_transactions()")

    dba.json("restore", tmp_path / "backup", tmp_path / "copy", "--yes")
    with opened(tmp_path / "copy") as copy:
        assert copy.database.rows("SELECT FROM card_directory WHERE card_ref = md5('late')::uuid")
        decided = "SELECT FROM pg_namespace WHERE nspname = 'decided'"
        copy.database.rows("SELECT recover_prepared_transactions()")
        assert rows(copy.database.node_urls[1], decided)
    shutil.rmtree(tmp_path)


@only_citus
@pytest.mark.parametrize("victim", ["ctrl-c", "command", "node"])
def test_a_backup_that_is_cut_short_leaves_nothing_that_passes_for_one(any_dba, victim, tmp_path):
    dba, folder = any_dba, tmp_path / "backup"
    backup = dba.deployment.start("cluster", "backup", str(folder), "--max-rate=0.2", "--yes")
    eventually(lambda: all(dba.on(number, COPYING) for number in range(3)))
    copiers = psutil.Process(backup.pid).children()
    assert len(copiers) == 3
    assert dba.local.config.password not in str([copier.cmdline() for copier in copiers])
    if victim == "node":
        with dba.killed(dba.local.servers[2].port):
            backup.wait(120)
            assert "Every node must be up" in dba.refusal("backup", folder, "--yes")
    elif victim == "ctrl-c":
        assert "or a backup" in dba.refusal("rebalance", "--yes")
        backup.send_signal(signal.SIGINT)
    else:
        for process in (backup, *copiers):
            process.kill()
    assert backup.wait(120)
    assert "Traceback" not in backup.log.read_text()
    eventually(lambda: not any(dba.on(n, SLOTS) or dba.on(n, COPYING) for n in range(3)))
    if victim == "command":
        [draft] = tmp_path.iterdir()
        assert "no finished backup" in dba.refusal("restore", draft, tmp_path / "copy", "--yes")
        assert "left by a killed run" in dba.refusal("backup", folder, "--yes")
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
def test_damage_is_found_before_anything_is_restored(any_dba, taken, tmp_path, pattern, change):
    path = max(taken[0].glob(pattern))
    whole = path.read_bytes()
    path.rename(aside := tmp_path / "aside")
    try:
        if change:
            path.write_bytes(change(whole))
        assert "damaged" in any_dba.refusal("restore", taken[0], tmp_path / "copy", "--yes")
    finally:
        aside.rename(path)
    assert list(tmp_path.iterdir()) == []


def test_what_is_refused_or_only_planned_changes_nothing(any_dba, taken, tmp_path):
    dba, new = any_dba, tmp_path / "new"
    assert "exists" in dba.refusal("backup", taken[0], "--yes")
    assert "exists" in dba.refusal("restore", taken[0], tmp_path, "--yes")
    assert "add --yes" in dba.refusal("backup", new)
    assert "OLD=NEW" in dba.refusal("restore", taken[0], new, "--address=a:1", "--yes")
    service = dba.database.service_url
    result = dba.deployment.run("cluster", "backup", str(new), admin_database_url=service)
    assert "must name a superuser" in result.stderr
    nodes = 3 if dba.database.is_citus else 1
    assert len(dba.json("backup", new, "--dry-run")["nodes"]) == nodes
    point = json.loads((taken[0] / "backup.json").read_text())["point"]
    assert dba.json("restore", taken[0], new, "--dry-run")["point"] == point
    assert list(tmp_path.iterdir()) == []
    assert len(dba.json("restore-point", "--yes")["point"]["positions"]) == nodes
