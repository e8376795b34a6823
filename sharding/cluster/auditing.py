"""Sets up pgaudit on every node, and finds the nodes where it is off.

pgaudit uses the settings of the role that logged in, even inside a SECURITY DEFINER function. So
the service's own sessions log nothing. But when Citus forwards a statement from such a function,
it logs in to the other node as the function's owner, and puts the values in the statement's text.
So for an owner, pgaudit logs no statement text, and logs reads and writes only of watched tables.
"""

from collections.abc import Iterator, Mapping, Sequence

from psycopg import sql

from sharding.cluster.coordinator import ClusterError, Coordinator
from sharding.cluster.findings import Finding

_EVERYONE = {
    "log": "read, write, ddl, role, function",
    "log_relation": "on",
    # Citus keeps the nodes' passwords in a catalog.
    "log_catalog": "off",
    "log_parameter": "off",
}
_OWNER = {"log": "ddl, role", "log_statement": "off"}

_FACTS = """
    SELECT
        (SELECT setting FROM pg_settings WHERE name = 'pgaudit.log') AS classes,
        EXISTS (SELECT FROM pg_extension WHERE extname = 'pgaudit') AS installed,
        ARRAY(
            SELECT pg_get_userbyid(setrole) FROM pg_db_role_setting
            LEFT JOIN pg_database ON oid = setdatabase
            WHERE coalesce(datname = current_database(), true)
                AND 'pgaudit.log=none' = ANY (setconfig)) AS exempt
"""
_PRELOAD = "Install pgaudit, add it to shared_preload_libraries after any citus, and restart."


def check_auditing(coordinator: Coordinator, service: Sequence[str]) -> Iterator[Finding]:
    """`service` are the roles that the API and the worker log in as."""
    for node, facts in coordinator.ask_each(_FACTS).items():
        fix = "Run `bolso cluster audit`."
        if facts["classes"] is None or facts["classes"] == "none" or not facts["installed"]:
            problem = "pgaudit is off, so nothing records what privileged roles do."
            fix = fix if facts["classes"] else f"{_PRELOAD} {fix}"
            yield Finding("audit", "warning", node, problem, fix)
        elif not_exempt := sorted(set(service) - set(facts["exempt"])):
            problem = f"pgaudit may record every purchase, since it is not off for {not_exempt[0]}."
            yield Finding("audit", "warning", node, problem, fix)


def check_can_audit(coordinator: Coordinator) -> None:
    facts = coordinator.ask_each(_FACTS)
    if lacking := [node for node in facts if facts[node]["classes"] is None]:
        raise ClusterError(f"pgaudit is not loaded on {', '.join(lacking)}. {_PRELOAD}")


def start_auditing(
    coordinator: Coordinator, service: Sequence[str], watched: Mapping[str, str]
) -> None:
    """Safe to repeat. `watched` maps a table to the kinds of statement to log for an owner."""
    database = coordinator.value("SELECT current_database()")
    # The schema finds this role by its name, and grants it rights on each new partition.
    audit_role = f"{database[:48]}_audited"
    policies: dict[str | None, dict[str, str]] = {
        None: _EVERYONE,
        **{owner: _OWNER | {"role": audit_role} for owner in coordinator.function_owners()},
        **{role: {"log": "none"} for role in service},
    }
    with coordinator.connection.transaction():
        coordinator.rows("SET LOCAL citus.multi_shard_modify_mode = sequential")
        coordinator.rows("CREATE EXTENSION IF NOT EXISTS pgaudit")
        # Nobody logs in as this role. pgaudit reads the role's grants as the list of what to log.
        if not coordinator.value("SELECT true FROM pg_roles WHERE rolname = %s", audit_role):
            coordinator.rows(sql.SQL("CREATE ROLE {}").format(sql.Identifier(audit_role)))
        for table, kinds in watched.items():
            grant = sql.SQL("GRANT {} ON {} TO {}")
            coordinator.rows(
                grant.format(sql.SQL(kinds), *map(sql.Identifier, (table, audit_role)))
            )
        for role, settings in policies.items():
            for name, value in settings.items():
                coordinator.rows(
                    sql.SQL("ALTER ROLE {} IN DATABASE {} SET {} = {}").format(
                        sql.Identifier(role) if role else sql.SQL("ALL"),
                        sql.Identifier(database),
                        sql.Identifier("pgaudit", name),
                        value,
                    )
                )
