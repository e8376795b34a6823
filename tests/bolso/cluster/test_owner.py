"""What a database owner that is no superuser can do with the manual's grants, and what not."""

import re

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from schema.draining import drain
from schema.migrate import migrate
from sharding.cluster.split_guard import SCRIPT
from tests.bolso.cluster.buying import buying
from tests.schema.statements import partitions, refusal, rolled_back
from tests.sharding.own_cluster import own_cluster
from tests.support.client import expect
from tests.support.clusters import rows
from tests.support.owner import PAGE, grants_for, make_owner
from tests.support.traffic import patiently

pytestmark = pytest.mark.drill


def migrate_as_owner(database):
    migrate(make_owner(database), database.service_url)


def owned_cluster(tmp_path_factory, workers):
    with own_cluster(tmp_path_factory, workers, shards=2, migrate=migrate_as_owner) as cluster:
        cluster.deployment.environment["BOLSO_ADMIN_DATABASE_URL"] = owner_url(cluster)
        yield cluster


def owner_url(cluster):
    return make_conninfo(cluster.database.admin_url, user="bolso_owner", password="choose-one")


@pytest.fixture(scope="module")
def citus_cluster(tmp_path_factory):
    yield from owned_cluster(tmp_path_factory, workers=2)


@pytest.fixture(scope="module")
def postgres_cluster(tmp_path_factory):
    yield from owned_cluster(tmp_path_factory, workers=0)


def assert_sound(cluster):
    for command in (["migrate"], ["verify"], ["rebuild"], ["cluster", "status", "--seconds=1"]):
        result = cluster.deployment.run(*command)
        assert result.returncode == 0, result.stderr
    findings = [f for f in cluster.json("doctor")["findings"] if "may leak" not in f["problem"]]
    assert {finding["check"] for finding in findings} == {"audit"}, findings


@pytest.mark.both_engines
def test_the_ledger_works(cluster, api, holders):
    for holder in holders:
        for _route in ("direct", "coordinator"):
            expect(api.buy(holder.card, 100), 201)
    database = cluster.database
    database.rows(f"DROP TABLE {(last := partitions(database)[-1][0])}")
    rows(database.service_url, "SELECT make_next_partition()")
    assert partitions(database)[-1][0] == last
    assert_sound(cluster)


@pytest.mark.both_engines
def test_an_upgrade_sees_the_services_open_transactions(cluster):
    with rolled_back(cluster.database.service_url) as service:
        with psycopg.connect(owner_url(cluster)) as owner:
            left = drain(owner, cluster.database.is_citus, 0, lambda _: None)
        assert f"process {service.info.backend_pid} " in left


def test_the_owner_cannot_read_the_superusers_password(citus_cluster):
    with rolled_back(owner_url(citus_cluster)) as owner:
        assert refusal(owner, "SELECT authinfo FROM pg_dist_authinfo") == "InsufficientPrivilege"


def test_migrate_gives_a_worker_the_passwords_that_it_lost(citus_cluster):
    citus_cluster.on(2, "DELETE FROM pg_dist_authinfo WHERE rolename ~ 'reader|api'")
    assert len(citus_cluster.findings("authentication")) == 2
    assert citus_cluster.deployment.run("migrate").returncode == 0
    assert citus_cluster.findings("authentication") == []


def test_migrate_names_the_node_that_lacks_the_owners_password(citus_cluster):
    change = "UPDATE pg_dist_authinfo SET authinfo = %s WHERE rolename = 'bolso_owner'"
    citus_cluster.on(2, change, ["password=wrong"])
    refused = citus_cluster.deployment.run("migrate").stderr
    citus_cluster.on(2, change, ["password=choose-one"])
    assert re.findall(r"(\S+) can't log in to", refused) == [citus_cluster.address(2)]


def test_doctor_names_a_missing_createrole(citus_cluster):
    citus_cluster.on(0, "ALTER ROLE bolso_owner NOCREATEROLE")
    [finding] = citus_cluster.findings("rights")
    citus_cluster.on(0, finding["fix"].partition(": ")[2])
    assert citus_cluster.findings("rights") == []


def test_doctor_names_each_missing_grant_and_its_fixes_work(citus_cluster):
    cluster, local = citus_cluster, "SET citus.enable_ddl_propagation = off;"
    # Only `migrate` needs the other grants.
    grants = re.findall(r"^GRANT (?!.*authinfo|SET)(.*) TO bolso_owner;", PAGE.read_text(), re.M)
    for number in (0, 2):
        for grant in grants:
            cluster.on(number, f"{local} REVOKE {grant} FROM bolso_owner")
    before, findings = cluster.placement(), cluster.findings("rights")
    assert "lacks DELETE" in cluster.refusal("split", min(before), "--yes")
    assert cluster.placement() == before

    named = " ".join(finding["problem"] for finding in findings)
    assert [name for name in re.findall(r"\w+_\w+", " ".join(grants)) if name not in named] == []
    assert cluster.address(1) not in named
    for finding in findings:
        if finding["severity"] == "warning":
            assert "lacks the use of" in cluster.refusal("drain", cluster.address(1), "--yes")
            assert cluster.placement() == before
        for number in (0, 2) if cluster.address(2) in finding["problem"] else (0,):
            cluster.on(number, local + finding["fix"].partition(": ")[2])
    assert cluster.findings("rights") == []


def test_what_needs_a_superuser_says_so(citus_cluster, tmp_path):
    node = citus_cluster.address(1)
    for command in [
        *(["add-node", node], ["remove-node", node], ["distribute", f"--address={node}"]),
        *(["audit"], ["backup", tmp_path / "backup"], ["restore-point"]),
        ["rebalance", "--by=load"],
    ]:
        assert "must name a superuser" in citus_cluster.refusal(*command, "--yes"), command


def test_shards_split_and_move_under_purchases(citus_cluster):
    cluster = citus_cluster
    shard = min(cluster.placement())
    assert "split guard" in cluster.refusal("split", shard, "--yes")
    for number in range(3):
        cluster.on(number, SCRIPT.read_text())
    with buying(cluster.api, [holder.card for holder in cluster.holders], may_wait=True):
        cluster.json("split", shard, "--yes")
        cluster.json("rebalance", "--by=size", "--yes")
        cluster.json("drain", cluster.address(1), "--yes")
    assert list(cluster.placement().values()) == [cluster.address(2)] * 3
    assert_sound(cluster)


def test_nodes_that_need_no_password_need_no_grant_for_passwords(tmp_path_factory):
    def migrate_with_trust(database):
        for url in database.node_urls:
            [(path,)] = rows(url, "SHOW hba_file")
            rows(url, f"COPY (SELECT 'host all all 127.0.0.1/32 trust') TO '{path}'")
            rows(url, "SELECT pg_reload_conf()")
        migrate(make_owner(database, ".*pg_dist_authinfo.*"), database.service_url)

    with own_cluster(tmp_path_factory, workers=1, shards=1, migrate=migrate_with_trust) as cluster:
        assert cluster.findings("authentication", admin_database_url=owner_url(cluster)) == []


def test_a_superuser_distributes_the_owners_ledger_and_adds_a_node(tmp_path_factory):
    with own_cluster(tmp_path_factory, 0, spare=1, shards=2, migrate=migrate_as_owner) as cluster:
        holder, (_, on_each_node) = cluster.api.holder(meal=100), grants_for(cluster.database)
        cluster.on(0, f"CREATE EXTENSION citus; {on_each_node}")
        cluster.json("distribute", "--yes")
        cluster.json("add-node", cluster.address(1), "--yes")
        cluster.on(1, on_each_node)

        cluster.deployment.environment["BOLSO_ADMIN_DATABASE_URL"] = owner_url(cluster)
        cluster.json("drain", cluster.address(0), "--yes")
        for _route in ("direct", "coordinator"):
            expect(patiently(cluster.api.buy, holder.card, 1), 201)
        assert_sound(cluster)
