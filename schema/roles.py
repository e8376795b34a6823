"""The roles that the service runs as.

The login of BOLSO_DATABASE_URL is a member of both of the ledger's roles. It writes with the
writer's rights, and becomes the reader for the length of a read.
"""

import secrets
from dataclasses import dataclass

import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo
from psycopg.rows import TupleRow

from schema import rights

Connection = psycopg.Connection[TupleRow]

_RESTRICTED_FUNCTIONS = """
    SELECT string_agg(oid::regprocedure::text, ', ')
    FROM pg_proc JOIN pg_dist_object ON classid = 'pg_proc'::regclass AND objid = oid
    WHERE pg_has_role(proowner, 'USAGE') AND NOT has_function_privilege('public', oid, 'EXECUTE')
"""
_CAN_LOG_IN = "SELECT FROM pg_roles WHERE rolname = %s AND rolcanlogin"
_FAILED_LOGINS = """
    SELECT DISTINCT
        -- With no result, the coordinator could not log in there to ask.
        CASE WHEN result IS NULL THEN 'The coordinator' ELSE source END || ' can''t log in to '
            || string_agg(DISTINCT CASE WHEN result IS NULL THEN source ELSE target END, ', ')
    FROM citus_check_cluster_node_health(), concat(from_nodename, ':', from_nodeport) AS source,
        concat(to_nodename, ':', to_nodeport) AS target
    WHERE result IS NOT TRUE GROUP BY source, result IS NULL ORDER BY 1
"""


@dataclass(frozen=True)
class Roles:
    writer: str
    reader: str


def roles_of(connection: Connection) -> Roles:
    """Roles belong to a server, so each ledger on it gets its own, named after its database."""
    if connection.execute("SELECT WHERE to_regclass('ledger') IS NOT NULL").rowcount:
        return Roles(
            *connection.execute("SELECT writer_role, reader_role FROM ledger").fetchall()[0]
        )
    # The URL may have a pooler's name for the database, so the server is asked.
    [(database,)] = connection.execute("SELECT left(current_database(), 48)")
    return Roles(writer=f"{database}_writer", reader=f"{database}_reader")


def create_roles(
    connection: Connection, roles: Roles, login: str, password: str | None
) -> list[str]:
    """Makes the roles that are missing, and returns them. An existing login keeps its password."""
    exists = "SELECT FROM pg_roles WHERE rolname = %s"
    wanted = (roles.writer, roles.reader, login)
    missing = [role for role in wanted if not connection.execute(exists, [role]).rowcount]
    if missing:
        rights.require(connection, rights.CREATE_ROLES)
    for role in missing:
        connection.execute(sql.SQL("CREATE ROLE {}").format(sql.Identifier(role)))
    if login in missing:
        _allow_login(connection, login, password)
        _exempt_from_audit(connection, login)
    connection.execute(sql.SQL("GRANT {}, {} TO {}").format(*map(sql.Identifier, wanted)))
    return missing


def share_passwords(connection: Connection, roles: Roles, login: str, password: str | None) -> None:
    """Citus nodes connect to each other as the current role, so each needs that role's password."""
    authinfo = {login: make_conninfo(password=password)} if password else {}
    if known := _stored_password(connection, roles.reader):
        authinfo[roles.reader] = known
    elif is_superuser(connection) or failed_logins(connection, roles.reader):
        # Only the nodes know the reader's password.
        secret = secrets.token_hex(24)
        _allow_login(connection, roles.reader, secret)
        authinfo[roles.reader] = make_conninfo(password=secret)
    for role, info in authinfo.items():
        upsert = sql.SQL(
            "INSERT INTO pg_dist_authinfo VALUES (0, {0}, {1})"
            " ON CONFLICT (nodeid, rolename) DO UPDATE SET authinfo = {1}"
        ).format(role, info)
        connection.execute(upsert)
        for host, port, done, message in connection.execute(
            "SELECT * FROM run_command_on_workers(%s)", [upsert.as_string()]
        ):
            if not done:
                raise psycopg.OperationalError(f"{host}:{port}: {message}")


def let_nodes_log_in(connection: Connection, roles: Roles, login: str) -> None:
    """Lets the reader log in, and lets the owner test the nodes' logins as the service's roles."""
    if not connection.execute(_CAN_LOG_IN, [roles.reader]).rowcount:
        rights.require(connection, rights.CREATE_ROLES)
        _allow_login(connection, roles.reader, None)
    # From PostgreSQL 16 on, not every member of a role may become it.
    kind = "SET" if connection.info.server_version >= 160000 else "MEMBER"
    if not connection.execute("SELECT WHERE pg_has_role(%s, %s)", [login, kind]).rowcount:
        connection.execute(sql.SQL("GRANT {} TO CURRENT_USER").format(sql.Identifier(login)))


def failed_logins(connection: Connection, role: str) -> list[str]:
    """Says which node can't log in to which as the role."""
    with connection.transaction(force_rollback=True):
        connection.execute(sql.SQL("SET LOCAL ROLE {}").format(sql.Identifier(role)))
        return [failure for (failure,) in connection.execute(_FAILED_LOGINS)]


def restrict_functions_on_workers(connection: Connection) -> None:
    """Citus copies a function to a new worker with its grants, but not its REVOKE from public."""
    [(functions,)] = connection.execute(_RESTRICTED_FUNCTIONS)
    if functions:
        connection.execute(f"REVOKE ALL ON ROUTINE {functions} FROM public".encode())


def is_superuser(connection: Connection) -> bool:
    return bool(connection.execute("SELECT WHERE current_setting('is_superuser')::bool").rowcount)


def _stored_password(connection: Connection, role: str) -> str | None:
    if not is_superuser(connection):
        return None
    query = "SELECT authinfo FROM pg_dist_authinfo WHERE nodeid = 0 AND rolename = %s"
    return next((info for (info,) in connection.execute(query, [role])), None)


def _exempt_from_audit(connection: Connection, login: str) -> None:
    """After `bolso cluster audit`, pgaudit would record every purchase of a new login."""
    query = "SELECT current_database() FROM pg_extension WHERE extname = 'pgaudit'"
    for (database,) in connection.execute(query + " AND current_setting('is_superuser')::boolean"):
        statement = sql.SQL("ALTER ROLE {} IN DATABASE {} SET pgaudit.log = none")
        connection.execute(statement.format(sql.Identifier(login), sql.Identifier(database)))


def _allow_login(connection: Connection, role: str, password: str | None) -> None:
    statement = sql.SQL("ALTER ROLE {} LOGIN").format(sql.Identifier(role))
    if password:
        # It is hashed here, so that the password appears in no server log.
        verifier = connection.pgconn.encrypt_password(password.encode(), role.encode())
        statement += sql.SQL(" PASSWORD {}").format(verifier.decode())
    connection.execute(statement)
