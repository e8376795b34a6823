"""Brings a database up to this code's schema, on plain PostgreSQL or on Citus.

A new database gets its tables from tables/, and an older one through the migrations in versions/.
Both then get the current functions, views and grants, and on Citus their distribution.
"""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass

import psycopg
import sqlalchemy
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from schema import ARCHIVE_LOCK, NAMESPACE, REVISION, definitions, rights
from schema.draining import drain
from schema.roles import (
    Connection,
    create_roles,
    failed_logins,
    is_superuser,
    let_nodes_log_in,
    restrict_functions_on_workers,
    roles_of,
    share_passwords,
)
from schema.scripts import ROOT, Scripts, files_in

DEFAULT_TIME_ZONE = "America/Sao_Paulo"
MIGRATION_LOCK = 0xB0150
# Writers queue behind a migration that waits for a lock. So it soon rolls back and tries again.
LOCK_WAIT_MS = 200
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 4
PATIENCE_SECONDS = 300

_LOCK_FAILURES = (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected)

# A superuser is a member of every role. Before PostgreSQL 16, a role with CREATEROLE can make
# itself a member of nearly any role.
_CAN_DROP_GUARDS = """
    SELECT rolcreaterole OR EXISTS (
        SELECT FROM (
            SELECT oid FROM pg_roles WHERE rolname = current_user OR rolsuper
            UNION SELECT datdba FROM pg_database WHERE datname = current_database()
            UNION SELECT nspowner FROM pg_namespace WHERE nspname = 'public'
            UNION SELECT relowner FROM pg_class WHERE oid = to_regclass('ledger')
        ) AS owners
        WHERE pg_has_role(login.oid, owners.oid, 'MEMBER')
    )
    FROM pg_roles AS login WHERE rolname = %s
"""


_UNDISTRIBUTED = """
    SELECT oid::regclass::text FROM pg_class
    WHERE relkind IN ('r', 'p') AND NOT relispartition
        AND relnamespace = 'public'::regnamespace
        AND oid NOT IN (SELECT logicalrelid FROM pg_dist_partition)
    ORDER BY relname <> 'wallets', oid
"""


class MigrationError(Exception):
    pass


@dataclass(frozen=True)
class Migrated:
    was: str | None
    now: str
    citus: str | None
    # For how long tables were locked while their rows were copied into shards.
    paused_seconds: float
    # The files of functions, views and grants that were installed.
    installed: list[str]


def migrate(
    admin_url: str,
    service_url: str,
    time_zone: str | None = None,
    may_copy: bool = False,
    on_wait: Callable[[str], None] = lambda _: None,
) -> Migrated:
    """Safe to repeat, to run from several places at once, and to run through a pooler.

    A ledger that has wallets is put into shards only with `may_copy`, since its writes pause.
    """
    deadline, pause = time.monotonic() + PATIENCE_SECONDS, FIRST_PAUSE_SECONDS
    while True:
        try:
            return _try_to_migrate(admin_url, service_url, time_zone, may_copy, on_wait)
        except (psycopg.Error, sqlalchemy.exc.DBAPIError) as error:
            if not isinstance(getattr(error, "orig", error), _LOCK_FAILURES):
                raise
        if time.monotonic() > deadline:
            raise MigrationError(
                f"For {PATIENCE_SECONDS} seconds, something held a table that the migration needs: "
                "a report, an archive, a verify, a shard's move or an open transaction. "
                "Run it again when that has ended."
            )
        on_wait("A table is in use. Letting writers go on, and trying again.")
        time.sleep(pause)
        pause = min(pause * 2, LONGEST_PAUSE_SECONDS)


def _try_to_migrate(
    admin_url: str,
    service_url: str,
    time_zone: str | None,
    may_copy: bool,
    on_wait: Callable[[str], None],
) -> Migrated:
    service = conninfo_to_dict(service_url)
    login, password = str(service.get("user") or ""), str(service.get("password") or "") or None
    config = Config()
    config.set_main_option("script_location", str(ROOT).replace("%", "%%"))
    revisions = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]

    # Without a name of its own, a pooler's client keeps that of the backend's last client. If
    # that was Citus, it would take our statements for its own, and refuse them.
    with psycopg.connect(
        admin_url, connect_timeout=10, prepare_threshold=None, fallback_application_name="bolso"
    ) as admin:
        citus = _check_server(admin)
        rights.require(admin, rights.OWN_DATABASE, rights.OWN_LEDGER)
        stores_passwords = True
        if citus and not is_superuser(admin) and (may_copy or not _tables_to_copy(admin)):
            stores_passwords = _check_node_logins(admin, login, password, service_url)
        admin.commit()

        engine = sqlalchemy.create_engine("postgresql+psycopg://", creator=lambda: admin)
        with engine.begin() as connection:
            _begin_migration(admin)
            _check_login(admin, login, service_url)
            was = MigrationContext.configure(connection).get_current_revision()
            if was and was not in revisions:
                raise MigrationError(
                    f"The database is at schema {was}, newer than this code's {REVISION}. "
                    "Upgrade Bolso."
                )
            is_upgrade = was not in (None, REVISION)
            if is_upgrade:
                # An older `archive` or `rebuild` runs as the owner, so the version fence does not
                # stop it. The upgrade waits for it instead.
                admin.execute("SELECT pg_advisory_xact_lock(%s)", [ARCHIVE_LOCK])
            roles = roles_of(admin)
            create_roles(admin, roles, login, password)
            scripts = Scripts(admin, roles)
            config.attributes.update(connection=connection, scripts=scripts)
            if was != REVISION:
                _create_or_rename_namespace(admin, was)
                _create_or_migrate_tables(scripts, config, was)
            # A migration may have dropped a function or a view, so all are installed after one.
            installed = definitions.update(scripts, everything=was != REVISION)
            if not was:
                admin.execute(
                    "INSERT INTO ledger VALUES (gen_random_uuid(), %s, %s, %s)",
                    [time_zone or DEFAULT_TIME_ZONE, roles.writer, roles.reader],
                )
            _check_time_zone(admin, time_zone)
            while admin.execute("SELECT make_next_partition()").fetchall()[0][0]:
                pass
            started, tables = time.monotonic(), _tables_to_copy(admin) if citus else []
            if tables and not may_copy:
                citus = None
            if citus:
                let_nodes_log_in(admin, roles, login)
                # A role from before Citus was installed reaches the workers only if a distributed
                # table depends on it.
                admin.execute(sql.SQL("GRANT SELECT ON ledger TO {}").format(sql.Identifier(login)))
                _distribute(scripts, tables)
        paused_seconds = time.monotonic() - started
        if citus and stores_passwords:
            # This follows the commit, because the workers must already see the roles.
            _begin_migration(admin)
            share_passwords(admin, roles, login, password)
            admin.commit()
        if is_upgrade and (left := drain(admin, bool(citus), PATIENCE_SECONDS, on_wait)):
            raise MigrationError(
                f"The schema is now {REVISION}, but the older release still has transactions "
                f"open: {left}. Stop its processes before you start the new ones."
            )
    return Migrated(
        was=was, now=REVISION, citus=citus, paused_seconds=paused_seconds, installed=installed
    )


def _begin_migration(admin: Connection) -> None:
    """Begins a transaction and waits for other migrations. The settings end with it."""
    admin.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
    admin.execute("SELECT pg_advisory_xact_lock(%s)", [MIGRATION_LOCK])
    admin.execute("SET LOCAL search_path = public")
    # Behind a pooler, Citus may have used this backend before and left the setting off.
    admin.execute("SET LOCAL citus.enable_ddl_propagation = on")
    # With one connection to each node, all of the DDL can share a transaction.
    admin.execute("SET LOCAL citus.multi_shard_modify_mode = sequential")
    # Writers queue on the workers, so the timeouts must apply there too.
    admin.execute("SET LOCAL citus.propagate_set_commands = 'local'")
    admin.execute(f"SET LOCAL lock_timeout = {LOCK_WAIT_MS}")
    if admin.execute("SELECT WHERE has_parameter_privilege('deadlock_timeout', 'SET')").rowcount:
        # PostgreSQL cancels an autovacuum that holds a lock only after we have waited this long.
        admin.execute(f"SET LOCAL deadlock_timeout = {LOCK_WAIT_MS // 2}")
    admin.execute("SET LOCAL citus.propagate_set_commands = 'none'")


def _create_or_rename_namespace(admin: Connection, was: str | None) -> None:
    """Renames the older release's namespace, which makes every call of that release fail."""
    older = f"bolso_{was}"
    if admin.execute("SELECT FROM pg_namespace WHERE nspname = %s", [older]).rowcount:
        admin.execute(f"ALTER SCHEMA {older} RENAME TO {NAMESPACE}".encode())
    else:
        admin.execute(f"CREATE SCHEMA {NAMESPACE}".encode())


def _create_or_migrate_tables(scripts: Scripts, config: Config, was: str | None) -> None:
    definitions.install(scripts, definitions.TABLE_SUPPORT)
    if was:
        command.upgrade(config, "head")
    else:
        scripts.run("types.sql", *files_in("tables"), "seed.sql")
        command.stamp(config, "head")


def _tables_to_copy(admin: Connection) -> list[str]:
    tables = [name for (name,) in admin.execute(_UNDISTRIBUTED)]
    in_use = "wallets" in tables and admin.execute("SELECT FROM wallets LIMIT 1").rowcount
    return tables if in_use else []


def _run_citus_scripts(scripts: Scripts) -> None:
    names = scripts.expand(",".join(definitions.signatures_in(*files_in("functions"))))
    is_first_time = ("wallets",) in scripts.connection.execute(_UNDISTRIBUTED).fetchall()
    scripts.run("citus/tables.sql", "citus/functions.sql", "citus/grants.sql", functions=names)
    if is_first_time:
        # Citus has now copied the views to the workers, but not their grants.
        scripts.run("grants.sql")
    restrict_functions_on_workers(scripts.connection)


def _distribute(scripts: Scripts, tables: list[str]) -> None:
    """`tables` have rows to copy. The originals are deleted only if the shards match them."""
    admin = scripts.connection
    if not tables:
        return _run_citus_scripts(scripts)
    # `wallets` comes first, as in a commit, so that no commit deadlocks with the migration.
    admin.execute(f"LOCK {', '.join(tables)}".encode())
    digest = "SELECT count(*), sum(hashtextextended(t::text, 0)) FROM {} AS t"
    before = {name: admin.execute(digest.format(name).encode()).fetchall()[0] for name in tables}
    _run_citus_scripts(scripts)
    for name in tables:
        if admin.execute(digest.format(name).encode()).fetchall()[0] != before[name]:
            raise MigrationError(f"The shards of {name} differ from it. Nothing was changed.")
    # This skips the triggers that refuse TRUNCATE, which would also fire for the originals.
    admin.execute("SET LOCAL session_replication_role = replica")
    admin.execute(
        "SELECT truncate_local_data_after_distributing_table(logicalrelid) FROM pg_dist_partition"
        " WHERE logicalrelid = ANY (%s::regclass[])",
        [tables],
    )


def _check_server(admin: Connection) -> str | None:
    """Returns the version of Citus, if the database has the extension."""
    if admin.info.server_version < 150000:
        raise MigrationError("Bolso needs PostgreSQL 15 or later.")
    if admin.info.parameter_status("server_encoding") != "UTF8":
        raise MigrationError("Bolso needs a database with the UTF8 encoding.")
    row = admin.execute(
        "SELECT current_setting('citus.version') FROM pg_extension WHERE extname = 'citus'"
    ).fetchone()
    if row and int(row[0].split(".")[0]) < 13:
        raise MigrationError(f"Bolso needs Citus 13 or later, and this is {row[0]}.")
    return row[0] if row else None


def _check_login(admin: Connection, login: str, service_url: str) -> None:
    existing = admin.execute(_CAN_DROP_GUARDS, [login]).fetchone()
    if not login or (existing and existing[0]):
        raise MigrationError(
            "BOLSO_DATABASE_URL must name a user of its own: not a superuser, not one that can "
            "create roles, and not an owner of the database or its schema. The migration creates "
            "that user if it is missing."
        )
    if not existing:
        return
    # Citus nodes are about to learn this password, and a wrong one would stop a running service.
    try:
        psycopg.connect(service_url, connect_timeout=10).close()
    except psycopg.OperationalError as error:
        # Any other failure may only mean that the service connects from somewhere else.
        if re.search("(password|SASL) authentication failed", str(error)):
            raise MigrationError(
                f"The user {login} exists, and the password in BOLSO_DATABASE_URL is not its "
                "password. To change it, run ALTER ROLE first."
            ) from None


def _check_node_logins(
    admin: Connection, login: str, password: str | None, service_url: str
) -> bool:
    """Returns whether the owner may store the service's passwords. Raises if it must and can't."""
    [(owner,)] = admin.execute("SELECT current_user")
    if failed := failed_logins(admin, owner):
        raise rights.refusal(
            *(f"{failure} as {owner}." for failure in failed),
            "Start any node that is down. As a superuser, make that role on the coordinator, so "
            "that Citus copies it, and put its password in pg_dist_authinfo on every node.",
        )
    lack = next(rights.find_lacking(admin, [rights.STORE_PASSWORDS]), None)
    if not lack:
        # The reader's password is set after the commit, when a refusal would come too late.
        rights.require(admin, rights.CREATE_ROLES)
        return True
    # Nodes may trust each other's certificates, as on managed Citus. Only a login can show that,
    # and it needs roles that are committed.
    admin.commit()
    _begin_migration(admin)
    _check_login(admin, login, service_url)
    roles = roles_of(admin)
    made = create_roles(admin, roles, login, password)
    let_nodes_log_in(admin, roles, login)
    admin.commit()
    has_nodes = admin.execute("SELECT FROM pg_dist_node").rowcount
    if has_nodes and not (failed_logins(admin, login) or failed_logins(admin, roles.reader)):
        return False
    admin.commit()
    for role in made:
        admin.execute(sql.SQL("DROP ROLE {}").format(sql.Identifier(role)))
    admin.commit()
    raise rights.refusal(f"The nodes need the service's passwords. {lack.problem} {lack.fix}")


def _check_time_zone(admin: Connection, wanted: str | None) -> None:
    stored = admin.execute("SELECT time_zone FROM ledger").fetchall()[0][0]
    if wanted and wanted != stored:
        raise MigrationError(
            f"This ledger's months and days are those of {stored}, so BOLSO_TIME_ZONE "
            f"can't become {wanted}."
        )
