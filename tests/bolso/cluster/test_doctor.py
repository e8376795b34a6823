"""Each check, against a cluster that really has the fault."""

import os
from contextlib import contextmanager
from unittest.mock import patch

import psycopg
import pytest

from app.operations.cluster.doctor import diagnose
from app.operations.cluster.ledger import connect_to_coordinator
from tests.schema.statements import partitions
from tests.support.clock import FAKETIME
from tests.support.deployment import eventually

NO_CHECKS = "SET citus.enable_version_checks = off;"
HERE_ONLY = "SET citus.enable_ddl_propagation = off;"


def found(dba):
    with connect_to_coordinator(dba.database.admin_url) as coordinator:
        # What it says of a release that leaks is no fault of the cluster's.
        return {(f.check, f.node) for f in diagnose(coordinator) if "may leak" not in f.problem}


def restart(dba, number):
    with dba.killed(dba.local.servers[number].port):
        pass


def setting(name, value):
    @contextmanager
    def fault(dba):
        dba.on(1, f"ALTER SYSTEM SET {name} = {value}")
        restart(dba, 1)
        yield
        dba.on(1, f"ALTER SYSTEM RESET {name}")
        restart(dba, 1)

    return fault


def statements(number, damage, repair):
    """A repair of None is `bolso migrate`."""

    @contextmanager
    def fault(dba):
        names = {"port": dba.local.servers[1].port, "month": partitions(dba.database)[1][0]}
        dba.on(number, damage.format(**names))
        yield
        if repair:
            dba.on(number, repair.format(**names))
        else:
            assert dba.deployment.run("migrate").returncode == 0

    return fault


@contextmanager
def untrusted_plugin(dba):
    if not dba.on(1, "SELECT FROM pg_settings WHERE name = 'output_plugin_libraries'"):
        pytest.skip("this PostgreSQL trusts every plugin")
    dba.on(1, "ALTER SYSTEM SET output_plugin_libraries = pgoutput")
    dba.on(1, "SELECT pg_reload_conf()")
    yield
    dba.on(1, "ALTER SYSTEM SET output_plugin_libraries = pgoutput, citus")
    dba.on(1, "SELECT pg_reload_conf()")


@contextmanager
def down(dba):
    with dba.killed(dba.local.servers[1].port):
        yield


@contextmanager
def idle_transaction(dba):
    with psycopg.connect(dba.database.node_urls[1]) as connection:
        connection.execute("SELECT 1")
        yield


@contextmanager
def fast_clock(dba):
    if not FAKETIME:
        pytest.skip("libfaketime is not installed")
    with patch.dict(os.environ, LD_PRELOAD=str(FAKETIME), FAKETIME="+30", DONT_FAKE_MONOTONIC="1"):
        restart(dba, 1)
    yield
    restart(dba, 1)


@contextmanager
def background_job(dba):
    [(job,)] = dba.on(
        0,
        "INSERT INTO pg_dist_background_job (job_type, description)"
        " VALUES ('rebalance', '') RETURNING job_id",
    )
    dba.on(
        0,
        "INSERT INTO pg_dist_background_task (job_id, command) VALUES (%s, 'SELECT pg_sleep(60)')",
        [job],
    )
    yield
    dba.on(0, "SELECT citus_rebalance_stop()")


SLOT = "SELECT pg_create_logical_replication_slot('forgotten', 'pgoutput')"
FAULTS = {
    "a node is down": ("reachable", 1, down),
    "wal_level": ("wal_level", 1, setting("wal_level", "replica")),
    "few slots": ("slots", 1, setting("max_replication_slots", 1)),
    "few senders": ("slots", 1, setting("max_wal_senders", 0)),
    "few processes": ("worker_processes", 1, setting("max_worker_processes", 3)),
    "no subscribers": ("worker_processes", 1, setting("max_logical_replication_workers", 0)),
    "a plugin": ("output_plugins", 1, untrusted_plugin),
    "fsync": ("durability", 1, setting("fsync", "off")),
    "synchronous_commit": ("durability", 1, setting("synchronous_commit", "off")),
    "a slot": (
        "stuck_slots",
        1,
        statements(1, SLOT, "SELECT pg_drop_replication_slot('forgotten')"),
    ),
    "a prepared transaction": (
        "prepared_transactions",
        1,
        statements(1, "BEGIN; PREPARE TRANSACTION 'left'", "ROLLBACK PREPARED 'left'"),
    ),
    "an idle transaction": ("idle_transactions", 1, idle_transaction),
    "a clock": ("clock_skew", 1, fast_clock),
    "an orphan": (
        "orphaned_shards",
        1,
        statements(1, f"{HERE_ONLY} CREATE TABLE wallets_999999 ()", "DROP TABLE wallets_999999"),
    ),
    "a stale shard map": (
        "metadata_sync",
        1,
        statements(
            1,
            "DELETE FROM pg_dist_placement WHERE shardid = (SELECT max(shardid)"
            " FROM pg_dist_shard)",
            "SELECT 1",
        ),
    ),
    "sync is off": (
        "metadata_sync",
        1,
        statements(0, "SELECT stop_metadata_sync_to_node('127.0.0.1', {port})", "SELECT 1"),
    ),
    "a password": (
        "authentication",
        1,
        statements(1, "DELETE FROM pg_dist_authinfo WHERE rolename = 'bolso_api'", None),
    ),
    "a password on the coordinator": (
        "authentication",
        0,
        statements(0, "DELETE FROM pg_dist_authinfo WHERE rolename = 'bolso_api'", None),
    ),
    "a role's synchronous_commit": (
        "durability",
        1,
        statements(
            1,
            f"{HERE_ONLY} ALTER ROLE bolso_api SET synchronous_commit = off",
            f"{HERE_ONLY} ALTER ROLE bolso_api RESET synchronous_commit",
        ),
    ),
    "a key": (
        "keys",
        0,
        statements(
            0,
            "ALTER TABLE outbox DROP CONSTRAINT outbox_pkey",
            "ALTER TABLE outbox ADD PRIMARY KEY (sink, wallet_id, sequence)",
        ),
    ),
    "colocation": (
        "colocation",
        None,
        statements(
            0,
            "SELECT update_distributed_table_colocation('outbox', 'none')",
            "SELECT update_distributed_table_colocation('outbox', 'wallets')",
        ),
    ),
    "next month": ("partitions", None, statements(0, "DROP TABLE {month}", None)),
    "a background job": ("background_jobs", 0, background_job),
}


@pytest.mark.parametrize(("check", "number", "fault"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_found_and_is_gone_once_fixed(dba, check, number, fault):
    assert found(dba) == set()
    with fault(dba):
        assert eventually(lambda: found(dba)) == {
            (check, "all" if number is None else dba.address(number))
        }
    if check == "metadata_sync":
        # The fix, as the doctor words it.
        with connect_to_coordinator(dba.database.admin_url) as coordinator:
            [fix] = [finding.fix for finding in diagnose(coordinator) if finding.check == check]
        dba.on(0, fix.removeprefix("On the coordinator: "))
    eventually(lambda: not found(dba))


def test_an_error_fails_the_command_and_stops_a_change_unless_ignored(dba):
    assert dba.json("doctor")["ok"]
    with setting("fsync", "off")(dba):
        result = dba.run("doctor")
        assert (result.returncode, "ALTER SYSTEM SET fsync = on" in result.stdout) == (1, True)
        assert "ERROR durability" in dba.refusal("rebalance", "--yes")
        assert dba.json("rebalance", "--yes", "--ignore=durability")["findings"]


def test_a_new_node_is_checked_before_it_joins(dba):
    dba.on(3, "ALTER SYSTEM SET wal_level = replica")
    restart(dba, 3)
    assert f"wal_level, on {dba.address(3)}" in dba.refusal("add-node", dba.address(3), "--yes")
    dba.on(4, f"{NO_CHECKS} DROP EXTENSION citus; CREATE EXTENSION citus VERSION '13.0-1'")
    assert "ALTER EXTENSION citus UPDATE" in dba.refusal("add-node", dba.address(4), "--yes")
    dba.on(4, "ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements")
    restart(dba, 4)
    assert "ERROR citus_version" in dba.refusal("add-node", dba.address(4), "--yes")
    assert len(dba.json("status", "--seconds=1")["nodes"]) == 3


def test_plain_postgresql_is_checked_too(postgres_api):
    run = postgres_api.deployment.run
    doctor = run("cluster", "doctor")
    assert (doctor.returncode, doctor.stdout.count("Fix:")) == (0, 1)
    assert doctor.stdout.startswith("WARNING audit, on server: pgaudit is off")
    assert "plain PostgreSQL" in run("cluster", "status").stdout
    assert "bolso cluster distribute" in run("cluster", "rebalance", "--yes").stderr
    assert "Citus" in run("cluster", "distribute", "--yes").stderr


def test_a_primary_that_takes_any_standby_is_named(plain_dba):
    assert plain_dba.findings("standbys") == []
    plain_dba.on(0, "ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (*)'")
    plain_dba.on(0, "SELECT pg_reload_conf()")
    eventually(lambda: plain_dba.findings("standbys"))
