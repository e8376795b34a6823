import re
from uuid import uuid4

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from schema import NAMESPACE
from tests.schema.statements import partitions
from tests.support.client import Client, expect
from tests.support.clusters import rows
from tests.support.traffic import Traffic, holders_on_each_node


def records(dba, number):
    """Each as (class, command, object, statement)."""
    pattern = r"AUDIT: \w+,\d+,\d+,(\w+),([^,]*),[^,]*,([^,]*),(.*)"
    return re.findall(pattern, dba.local.servers[number].log.read_text())


def counts(dba):
    return [len(records(dba, number)) for number in range(len(dba.local.servers))]


@pytest.fixture(scope="module")
def dba(any_dba):
    if not any_dba.on(0, "SELECT FROM pg_available_extensions WHERE name = 'pgaudit'"):
        pytest.skip("pgaudit is not installed")
    nodes = 3 if any_dba.database.is_citus else 1
    assert len(any_dba.findings("audit")) == nodes
    assert "pgaudit is not loaded" in any_dba.refusal("audit", "--yes")
    libraries = "citus, pgaudit" if any_dba.database.is_citus else "pgaudit"
    for number in range(len(any_dba.local.servers)):
        any_dba.alter_system(number, shared_preload_libraries=libraries)
    any_dba.json("audit", "--dry-run")
    assert len(any_dba.findings("audit")) == nodes
    for _ in range(2):
        any_dba.json("audit", "--yes")
    if any_dba.database.is_citus:
        any_dba.json("add-node", any_dba.address(3), "--yes")
    assert any_dba.findings("audit") == []
    return any_dba


@pytest.fixture(scope="module")
def api(dba):
    dba.deployment.start("worker")
    urls = [dba.deployment.start_api(route=route).url for route in ("direct", "coordinator")]
    return Client(dba.deployment, urls)


@pytest.fixture(scope="module")
def holders(api):
    return holders_on_each_node(api, meal=10**6)


def test_the_service_is_not_recorded(dba, api, holders):
    holder, before = holders[0], counts(dba)
    for _ in range(20):
        expect(api.buy(holder.card, 1), 201)
        expect(api.get(f"/v1/wallets/{holder.wallet}/statement"), 200)
    assert counts(dba) == before


def test_a_person_and_the_owner_are_recorded_on_every_node(dba, holders):
    dba.on(0, "CREATE ROLE dba_on_call SUPERUSER LOGIN PASSWORD 'hers alone'")
    for number, url in enumerate(dba.database.node_urls):
        person = make_conninfo(url, user="dba_on_call", password="hers alone")
        rows(person, f"SET ROLE postgres; SELECT {number} FROM employee_directory LIMIT 1")
        dba.on(number, "UPDATE wallets SET name = name WHERE wallet_id = %s", [holders[0].uuid])
        found = records(dba, number)
        assert any(f"SELECT {number} FROM employee_directory" in text for *_, text in found)
        assert any(c == "UPDATE" and "wallets" in table for _, c, table, _ in found)
    dba.on(0, "ALTER TABLE payouts DISABLE TRIGGER no_change")
    dba.on(0, "ALTER TABLE payouts ENABLE TRIGGER no_change")
    assert ("DDL", "ALTER TABLE", "public.payouts") in [r[:3] for r in records(dba, 0)]
    assert "CREATE ROLE" in [command for _, command, *_ in records(dba, 0)]


def test_the_owner_is_recorded_in_old_and_new_partitions_and_their_shards(dba, holders):
    old = partitions(dba.database)[0][0]
    [(new,)] = dba.on(0, "SELECT make_partition('2099-01-01')")
    for table in (old, new):
        dba.on(0, f"SET session_replication_role = replica; DELETE FROM {table} WHERE amount = -1")
        assert ("WRITE", "DELETE", f"public.{table}") in [r[:3] for r in records(dba, 0)]
        if dba.database.is_citus:
            place = "SELECT shard_name, nodeport FROM citus_shards WHERE table_name::text = %s"
            shard, port = dba.on(0, place, [table])[0]
            number = [server.port for server in dba.local.servers].index(port)
            before = len(records(dba, number))
            by_hand = "SET citus.enable_manual_changes_to_shards = on"
            dba.on(number, f"{by_hand}; DELETE FROM {shard} WHERE amount = -1")
            found = [r[:3] for r in records(dba, number)[before:]]
            assert ("WRITE", "DELETE", f"public.{shard}") in found


def test_no_log_gets_personal_data_or_a_password(dba, api, holders):
    # Sent to every node, so that some forward it as the function's owner.
    employer, cpf = uuid4(), "52998224725"
    claim = (
        f'[{{"employer_id": "{employer}", "wallet_id": "{employer}", "fingerprint": "{employer}",'
        f' "cpf": "{cpf}", "name": "Titular", "external_id": "x"}}]'
    )
    for server in dba.local.servers:
        with psycopg.connect(make_conninfo(dba.database.service_url, port=server.port)) as session:
            session.execute("SELECT 1")
            session.execute(f"SELECT {NAMESPACE}.claim_employees(%s, %s::json)", [employer, claim])
    with Traffic(api, holders).flowing():
        if dba.database.is_citus:
            dba.move_to(3, holders[0].uuid)
        assert dba.deployment.run("migrate").returncode == 0
    logs = "".join(server.log.read_text() for server in dba.local.servers)
    audited = "\n".join(line for line in logs.splitlines() if "AUDIT:" in line)
    config = dba.local.config
    for secret in (cpf, holders[0].cpf, "Titular", config.password, config.service_password):
        assert secret not in audited


def test_a_new_service_login_is_exempt_and_the_doctor_sees_one_that_is_not(dba):
    url = make_conninfo(dba.database.service_url, user="next_api")
    assert dba.deployment.run("migrate", database_url=url).returncode == 0
    assert dba.findings("audit") == []
    dba.on(0, "ALTER ROLE next_api IN DATABASE bolso RESET pgaudit.log")
    assert "next_api" in dba.findings("audit")[0]["problem"]
    dba.json("audit", "--yes")
    assert dba.findings("audit") == []
