"""The doctor's checks that need only one server's own state."""

from collections.abc import Iterator
from typing import Any

from sharding.cluster.findings import Finding, Severity

IDLE_SECONDS = 3
PREPARED_SECONDS = 3
# A split to two nodes needs this many free slots, senders and worker processes.
NEEDED_FREE = 2

SERVER_FACTS = f"""
    SELECT
        (SELECT jsonb_object_agg(name, setting) FROM pg_settings WHERE name IN (
            'wal_level', 'max_replication_slots', 'max_wal_senders', 'max_worker_processes',
            'max_logical_replication_workers', 'max_prepared_transactions', 'fsync',
            'synchronous_commit', 'full_page_writes', 'output_plugin_libraries',
            'synchronous_standby_names')) AS settings,
        (SELECT count(*) FROM pg_stat_activity WHERE backend_type NOT IN (
            'client backend', 'autovacuum launcher', 'autovacuum worker', 'background writer',
            'checkpointer', 'walwriter', 'walsender', 'archiver', 'walsummarizer', 'parallel worker'
        )) AS workers,
        (SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'walsender') AS senders,
        ARRAY(
            SELECT coalesce('ROLE ' || nullif(setrole, 0)::regrole, 'ROLE ALL')
                || coalesce(' IN DATABASE ' || quote_ident(datname), '')
            FROM pg_db_role_setting LEFT JOIN pg_database ON oid = setdatabase
            WHERE coalesce(datname = current_database(), true)
                AND setconfig::text ~* 'synchronous_commit=(off|false|no|0)') AS async_committers,
        ARRAY(SELECT jsonb_build_array(slot_name, active) FROM pg_replication_slots) AS slots,
        ARRAY(
            SELECT gid FROM pg_prepared_xacts
            WHERE prepared < now() - interval '{PREPARED_SECONDS} s') AS prepared,
        ARRAY(
            SELECT pid FROM pg_stat_activity
            WHERE state ^@ 'idle in transaction'
                AND state_change < now() - interval '{IDLE_SECONDS} s'
                AND (datname = current_database() OR backend_xid IS NOT NULL)
                -- Skip Citus's internal sessions. The client's session is checked on its node.
                AND application_name !~ '^citus_(internal|rebalancer)'
                -- A session with only a shared advisory lock, as in `verify`, stalls nothing.
                AND pid NOT IN (
                    SELECT pid FROM pg_locks WHERE locktype <> 'virtualxid' AND pid IS NOT NULL
                    GROUP BY pid HAVING bool_and(locktype = 'advisory' AND mode = 'ShareLock'))
        ) AS idle
"""


def check_server(node: str, facts: dict[str, Any], sharded: bool) -> Iterator[Finding]:
    settings = facts["settings"]

    def bad_setting(
        check: str, name: str, wanted: object, why: str, restart: bool = True
    ) -> Finding:
        then = "Then restart the server." if restart else "SELECT pg_reload_conf();"
        fix = f"ALTER SYSTEM SET {name} = {wanted}; {then}"
        return Finding(check, "error", node, f"{name} is {settings[name]}: {why}.", fix)

    for name in ("fsync", "synchronous_commit", "full_page_writes"):
        if settings[name] == "off":
            yield bad_setting("durability", name, "on", "a crash can lose commits", restart=False)

    if "*" in settings["synchronous_standby_names"]:
        problem = (
            "synchronous_standby_names has *, so any replication client can acknowledge a commit, "
            "even one that no failover would promote."
        )
        fix = "Under Patroni, bring a standby of this group back. Otherwise, name the standbys."
        yield Finding("standbys", "warning", node, problem, fix)

    for who in facts["async_committers"]:
        problem = f"synchronous_commit is off for {who}: a crash can lose its commits."
        yield Finding(
            "durability", "error", node, problem, f"ALTER {who} RESET synchronous_commit;"
        )

    for name, active in facts["slots"]:
        if not active:
            is_of_a_move = name.startswith("citus_shard_")
            severity: Severity = "error" if is_of_a_move else "warning"
            fix = f"If nothing will read it again: SELECT pg_drop_replication_slot('{name}');"
            if is_of_a_move:
                fix = f"The next change of the cluster drops it. {fix}"
            problem = f"Nothing reads the slot {name}, and it keeps WAL until the disk is full."
            yield Finding("stuck_slots", severity, node, problem, fix)
    for gid in facts["prepared"]:
        fix = (
            "On every node: SELECT recover_prepared_transactions();"
            if gid.startswith("citus_")
            else "Ask its owner whether to COMMIT PREPARED or ROLLBACK PREPARED."
        )
        problem = f"The prepared transaction {gid} is left open, and a move would wait for it."
        yield Finding("prepared_transactions", "error", node, problem, fix)
    for pid in facts["idle"]:
        problem = f"Process {pid} idles in a transaction, which can stall a move or a migration."
        fix = f"Let it finish, or: SELECT pg_terminate_backend({pid});"
        yield Finding("idle_transactions", "error" if sharded else "warning", node, problem, fix)
    if not sharded:
        return

    if settings["wal_level"] != "logical":
        yield bad_setting("wal_level", "wal_level", "logical", "shards can't move online")
    # Only newer servers have this setting.
    name = "output_plugin_libraries"
    trusted = [plugin.strip(' "') for plugin in settings.get(name, "pgoutput,citus").split(",")]
    for plugin, step in [("pgoutput", "move"), ("citus", "split")]:
        if plugin not in trusted:
            wanted = ", ".join(filter(None, [*trusted, plugin]))
            finding = bad_setting(
                "output_plugins", name, wanted, f"no shard can {step}", restart=False
            )
            finding.severity = "error" if step == "move" else "warning"
            yield finding
    for check, name, used in [
        ("slots", "max_replication_slots", len(facts["slots"])),
        ("slots", "max_wal_senders", facts["senders"]),
        ("worker_processes", "max_worker_processes", facts["workers"]),
        ("worker_processes", "max_logical_replication_workers", 0),
        ("prepared_transactions", "max_prepared_transactions", 0),
    ]:
        if int(settings[name]) < used + NEEDED_FREE:
            why = f"{used} in use, and a move needs {NEEDED_FREE} more"
            yield bad_setting(check, name, used + 32, why)
