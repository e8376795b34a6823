"""The roles that the service runs as.

The login of BOLSO_DATABASE_URL is a member of both of the ledger's roles. It writes with the
writer's rights, and becomes the reader for the length of a read.
"""

import secrets
from dataclasses import dataclass

import psycopg
from psycopg import sql
from psycopg.rows import TupleRow

Connection = psycopg.Connection[TupleRow]

_RESTRICTED_FUNCTIONS = """
    SELECT string_agg(oid::regprocedure::text, ', ')
    FROM pg_proc JOIN pg_dist_object ON classid = 'pg_proc'::regclass AND objid = oid
    WHERE pg_has_role(proowner, 'USAGE') AND NOT has_function_privilege('public', oid, 'EXECUTE')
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


def create_roles(connection: Connection, roles: Roles, login: str, password: str | None) -> None:
    """Makes the roles that are missing. An existing login keeps its password."""
    for role in (roles.writer, roles.reader, login):
        if not connection.execute("SELECT FROM pg_roles WHERE rolname = %s", [role]).rowcount:
            connection.execute(sql.SQL("CREATE ROLE {}").format(sql.Identifier(role)))
            if role == login:
                _allow_login(connection, login, password)
                _exempt_from_audit(connection, login)
    connection.execute(
        sql.SQL("GRANT {}, {} TO {}").format(
            *map(sql.Identifier, (roles.writer, roles.reader, login))
        )
    )


def share_passwords(connection: Connection, roles: Roles, login: str, password: str | None) -> None:
    """Citus nodes connect to each other as the current role, so each needs that role's password."""
    if not connection.execute(
        "SELECT WHERE has_table_privilege('pg_dist_authinfo', 'INSERT')"
    ).rowcount:
        # This is managed Citus, whose nodes authenticate each other by certificate.
        _allow_login(connection, roles.reader, None)
        return
    known = connection.execute(
        "SELECT authinfo FROM pg_dist_authinfo WHERE nodeid = 0 AND rolename = %s", [roles.reader]
    ).fetchone()
    if known:
        authinfo = {roles.reader: known[0]}
    else:
        # Only the nodes know the reader's password.
        secret = secrets.token_hex(24)
        _allow_login(connection, roles.reader, secret)
        authinfo = {roles.reader: psycopg.conninfo.make_conninfo(password=secret)}
    if password:
        authinfo[login] = psycopg.conninfo.make_conninfo(password=password)
    for role, info in authinfo.items():
        upsert = sql.SQL(
            "INSERT INTO pg_dist_authinfo VALUES (0, {}, {})"
            " ON CONFLICT (nodeid, rolename) DO UPDATE SET authinfo = excluded.authinfo"
        ).format(role, info)
        connection.execute(upsert)
        for host, port, done, message in connection.execute(
            "SELECT * FROM run_command_on_workers(%s)", [upsert.as_string()]
        ):
            if not done:
                raise psycopg.OperationalError(f"{host}:{port}: {message}")


def restrict_functions_on_workers(connection: Connection) -> None:
    """Citus copies a function to a new worker with its grants, but not its REVOKE from public."""
    [(functions,)] = connection.execute(_RESTRICTED_FUNCTIONS)
    if functions:
        connection.execute(f"REVOKE ALL ON ROUTINE {functions} FROM public".encode())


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
