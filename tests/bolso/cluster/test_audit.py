import re
from functools import cache
from uuid import uuid4

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from schema import NAMESPACE
from tests.schema.statements import partitions
from tests.support.client import expect
from tests.support.clusters import rows
from tests.support.traffic import Traffic

pytestmark = [pytest.mark.drill, pytest.mark.both_engines]


def records(cluster, number):
    """Each as (class, command, object, statement)."""
    pattern = r"AUDIT: \w+,\d+,\d+,(\w+),([^,]*),[^,]*,([^,]*),(.*)"
    return re.findall(pattern, cluster.local.servers[number].log.read_text())


def counts(cluster):
    return [len(records(cluster, number)) for number in range(len(cluster.local.servers))]


@pytest.fixture
def cluster(cluster):
    return audited(cluster)


@cache
def audited(cluster):
    if not cluster.on(0, "SELECT FROM pg_available_extensions WHERE name = 'pgaudit'"):
        pytest.skip("pgaudit is not installed")
    nodes = 3 if cluster.database.is_citus else 1
    assert len(cluster.findings("audit")) == nodes
    assert "pgaudit is not loaded" in cluster.refusal("audit", "--yes")
    libraries = "citus, pgaudit" if cluster.database.is_citus else "pgaudit"
    for number in range(len(cluster.local.servers)):
        cluster.set_and_restart(number, shared_preload_libraries=libraries)
    cluster.json("audit", "--dry-run")
    assert len(cluster.findings("audit")) == nodes
    for _ in range(2):
        cluster.json("audit", "--yes")
    if cluster.database.is_citus:
        cluster.json("add-node", cluster.address(3), "--yes")
    assert cluster.findings("audit") == []
    return cluster


def test_the_service_is_not_recorded(cluster, api, holders):
    holder, before = holders[0], counts(cluster)
    for _ in range(20):
        expect(api.buy(holder.card, 1), 201)
        expect(api.get(f"/v1/wallets/{holder.wallet}/statement"), 200)
    assert counts(cluster) == before


def test_a_person_and_the_owner_are_recorded_on_every_node(cluster, holders):
    cluster.on(0, "CREATE ROLE dba_on_call SUPERUSER LOGIN PASSWORD 'hers alone'")
    for number, url in enumerate(cluster.database.node_urls):
        person = make_conninfo(url, user="dba_on_call", password="hers alone")
        rows(person, f"SET ROLE postgres; SELECT {number} FROM employee_directory LIMIT 1")
        cluster.on(number, "UPDATE wallets SET name = name WHERE wallet_id = %s", [holders[0].uuid])
        found = records(cluster, number)
        assert any(f"SELECT {number} FROM employee_directory" in text for *_, text in found)
        assert any(c == "UPDATE" and "wallets" in table for _, c, table, _ in found)
    cluster.on(0, "ALTER TABLE payouts DISABLE TRIGGER no_change")
    cluster.on(0, "ALTER TABLE payouts ENABLE TRIGGER no_change")
    assert ("DDL", "ALTER TABLE", "public.payouts") in [r[:3] for r in records(cluster, 0)]
    assert "CREATE ROLE" in [command for _, command, *_ in records(cluster, 0)]


def test_the_owner_is_recorded_in_old_and_new_partitions_and_their_shards(cluster, holders):
    old = partitions(cluster.database)[0][0]
    [(new,)] = cluster.on(0, "SELECT make_partition('2099-01-01')")
    for table in (old, new):
        cluster.on(
            0, f"SET session_replication_role = replica; DELETE FROM {table} WHERE amount = -1"
        )
        assert ("WRITE", "DELETE", f"public.{table}") in [r[:3] for r in records(cluster, 0)]
        if cluster.database.is_citus:
            place = "SELECT shard_name, nodeport FROM citus_shards WHERE table_name::text = %s"
            shard, port = cluster.on(0, place, [table])[0]
            number = cluster.number_of(port)
            before = len(records(cluster, number))
            by_hand = "SET citus.enable_manual_changes_to_shards = on"
            cluster.on(number, f"{by_hand}; DELETE FROM {shard} WHERE amount = -1")
            found = [r[:3] for r in records(cluster, number)[before:]]
            assert ("WRITE", "DELETE", f"public.{shard}") in found


def test_no_log_gets_personal_data_or_a_password(cluster, api, holders):
    # Sent to every node, so that some forward it as the function's owner.
    employer, cpf = uuid4(), "52998224725"
    claim = (
        f'[{{"employer_id": "{employer}", "wallet_id": "{employer}", "fingerprint": "{employer}",'
        f' "cpf": "{cpf}", "name": "Titular", "external_id": "x"}}]'
    )
    for server in cluster.local.servers:
        with psycopg.connect(
            make_conninfo(cluster.database.service_url, port=server.port)
        ) as session:
            session.execute("SELECT 1")
            session.execute(f"SELECT {NAMESPACE}.claim_employees(%s, %s::json)", [employer, claim])
    with Traffic(api, holders).flowing():
        if cluster.database.is_citus:
            cluster.move_to(3, holders[0].uuid)
        assert cluster.deployment.run("migrate").returncode == 0
    logs = "".join(server.log.read_text() for server in cluster.local.servers)
    audited = "\n".join(line for line in logs.splitlines() if "AUDIT:" in line)
    config = cluster.local.config
    for secret in (cpf, holders[0].cpf, "Titular", config.password, config.service_password):
        assert secret not in audited


def test_a_new_service_login_is_exempt_and_the_doctor_sees_one_that_is_not(cluster):
    url = make_conninfo(cluster.database.service_url, user="next_api")
    assert cluster.deployment.run("migrate", database_url=url).returncode == 0
    assert cluster.findings("audit") == []
    cluster.on(0, "ALTER ROLE next_api IN DATABASE bolso RESET pgaudit.log")
    assert "next_api" in cluster.findings("audit")[0]["problem"]
    cluster.json("audit", "--yes")
    assert cluster.findings("audit") == []
