"""The doctor's checks that know the ledger, added to those that any Citus cluster gets."""

from collections.abc import Iterator

from app.operations.cluster.ledger import (
    change_lock,
    service_roles,
)
from schema import NAMESPACE, REVISION, rights
from sharding.cluster.coordinator import Coordinator
from sharding.cluster.doctor import examine
from sharding.cluster.findings import Finding

# If fewer future partitions exist, the worker has been stopped for a long time.
MONTHS_AHEAD = 2
_COLOCATED = (
    *("ledger_events", "requests", "outbox", "funding_orders", "funding_pages"),
    *("balance_snapshots", "card_directory", "card_copies", "employee_directory"),
    *("capture_directory", "employer_directory"),
)
_NOT_COLOCATED = """
    WITH home AS (
        SELECT colocationid FROM pg_dist_partition WHERE logicalrelid = 'wallets'::regclass)
    SELECT name, true AS is_table FROM unnest(%s::text[]) AS name
    WHERE name::regclass NOT IN (SELECT logicalrelid FROM pg_dist_partition NATURAL JOIN home)
    UNION ALL
    SELECT proname, false FROM pg_proc
    WHERE pronamespace = to_regnamespace(%s) AND proargnames[1] = 'route' AND oid NOT IN (
        SELECT objid FROM pg_dist_object NATURAL JOIN home WHERE classid = 'pg_proc'::regclass)
"""
_FIRST_MISSING_MONTH = f"""
    SELECT ahead, name
    FROM ledger, generate_series(0, {MONTHS_AHEAD}) AS ahead, concat('ledger_events_',
        to_char(now() AT TIME ZONE time_zone + ahead * interval '1 month', 'YYYY_MM')) AS name
    WHERE NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = to_regclass(name))
    ORDER BY ahead LIMIT 1
"""
_KEPT_FROM_REPLICAS = """
    SELECT quote_ident(writer_role) FROM ledger
    WHERE NOT has_parameter_privilege(writer_role, 'citus.use_secondary_nodes', 'SET')
"""
_SEALED_AHEAD = "SELECT sealed_before FROM seal WHERE sealed_before > %s"
_WALLETS_AHEAD = "SELECT count(*), max(updated_at) FROM wallets WHERE updated_at > %s"
_LOCKED_BY_ANOTHER = """
    SELECT true FROM pg_locks JOIN pg_database ON oid = database AND datname = current_database()
    WHERE locktype = 'advisory' AND objid::bigint = %s AND objsubid = 1 AND pid <> pg_backend_pid()
"""


def diagnose(coordinator: Coordinator) -> list[Finding]:
    rights.require(coordinator.connection, rights.OWN_LEDGER)
    findings = examine(coordinator, [*coordinator.function_owners(), *service_roles(coordinator)])
    findings += [*_check_rights(coordinator), *_check_schema(coordinator)]
    # This check reads from every node, so it would fail on a cluster that has an error.
    if not any(finding.severity == "error" for finding in findings):
        findings += _check_stamps(coordinator)
    if not coordinator.value(_LOCKED_BY_ANOTHER, change_lock(coordinator)):
        return findings
    # A running change has a slot and half-made tables, which would look like leftovers.
    problem = "A change is running, so slots and orphaned shards were not checked."
    running = Finding("stuck_slots", "warning", "all", problem, "Check again when it ends.")
    return [running, *(f for f in findings if f.check not in ("stuck_slots", "orphaned_shards"))]


def _check_rights(coordinator: Coordinator) -> Iterator[Finding]:
    sharded = coordinator.is_distributed()
    needed = [rights.MONITOR, *(rights.MOVE_SHARDS if sharded else ())]
    for lack in rights.find_lacking(coordinator.connection, needed):
        yield Finding("rights", "error", "all", lack.problem, lack.fix)
    for command, right in {"drain": rights.MARK_NODES, "migrate": rights.CREATE_ROLES}.items():
        for lack in rights.find_lacking(coordinator.connection, [right] if sharded else []):
            problem = f"{lack.problem} `{command}` needs it."
            yield Finding("rights", "warning", "all", problem, lack.fix)
    if sharded and (writer := coordinator.value(_KEPT_FROM_REPLICAS)):
        problem = f"{writer} may not read from the workers' replicas, so no report runs there."
        fix = f"As a superuser: GRANT SET ON PARAMETER citus.use_secondary_nodes TO {writer};"
        yield Finding("rights", "warning", "all", problem, fix)


def _check_stamps(coordinator: Coordinator) -> Iterator[Finding]:
    soon = coordinator.value("SELECT now() + interval '1 minute'")
    [(wallets, latest)] = coordinator.rows(_WALLETS_AHEAD, soon)
    fix = "If the clocks are right now, nothing needs doing."
    if sealed := coordinator.value(_SEALED_AHEAD, soon):
        problem = f"History is sealed until {sealed}, so each new event is stamped then."
        yield Finding("future_stamps", "warning", "all", problem, fix)
    if wallets:
        problem = (
            f"A clock was ahead, and the events of {wallets:,} wallets are stamped as late as "
            f"{latest}. Their merchants are paid once that time has passed."
        )
        yield Finding("future_stamps", "warning", "all", problem, fix)


def _check_schema(coordinator: Coordinator) -> Iterator[Finding]:
    if not coordinator.value("SELECT to_regnamespace(%s)", NAMESPACE):
        problem = f"The database is not at schema {REVISION}, which is this release's."
        fix = "Run `bolso migrate` if it is older, and upgrade Bolso if it is newer."
        yield Finding("schema", "error", "all", problem, fix)
    for ahead, name in coordinator.rows(_FIRST_MISSING_MONTH):
        problem = f"There is no partition {name}, so every write of that month will fail."
        fix = "Run `bolso migrate`, and keep a `bolso worker` running."
        yield Finding("partitions", "error" if ahead < 2 else "warning", "all", problem, fix)
    if not coordinator.is_distributed():
        return
    for name, is_table in coordinator.rows(_NOT_COLOCATED, list(_COLOCATED), NAMESPACE):
        problem = f"{name} is not colocated with wallets, so a write can span nodes."
        alter = f"SELECT alter_distributed_table('{name}', colocate_with => 'wallets');"
        fix = "Run `bolso migrate`." + (
            f" If it is distributed already: {alter}" if is_table else ""
        )
        yield Finding("colocation", "error", "all", problem, fix)
    if coordinator.value(
        "SELECT plans_may_leak(current_setting('citus.version'))"
        " AND current_setting('bolso.cache_plans', true) IS DISTINCT FROM 'on'"
    ):
        problem = "This release of Citus may leak cached plans, so Bolso caches none and is slower."
        fix = "Use Citus 13.2.0, or set bolso.cache_plans = on if yours has the fix."
        yield Finding("citus_version", "warning", "all", problem, fix)
