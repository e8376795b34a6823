"""Questions to the database servers behind a benchmark."""

import json
import os
from typing import Any

import psycopg

from app.settings import DatabaseSettings
from loadtests.workload import BenchmarkError
from sharding.router import CONNECTION_OPTIONS

Connection = psycopg.Connection[tuple[Any, ...]]


def connect(url: str) -> Connection:
    return psycopg.connect(url, **CONNECTION_OPTIONS)


def connect_to_ledger() -> Connection:
    return connect(DatabaseSettings().database_url.get_secret_value())


def admin_url() -> str | None:
    """The owner's URL, if it is set. It must lead to the ledger that is under load."""
    if not (url := os.environ.get("BOLSO_ADMIN_DATABASE_URL")):
        return None
    with connect(url) as owner, connect_to_ledger() as service:
        ids = {link.execute("SELECT ledger_id FROM ledger").fetchone() for link in (owner, service)}
    if len(ids) > 1:
        raise BenchmarkError("BOLSO_ADMIN_DATABASE_URL and BOLSO_DATABASE_URL name two ledgers.")
    return url


def engine_name(connection: Connection) -> str:
    return f"Citus {version}" if (version := citus_version(connection)) else "plain PostgreSQL"


def citus_version(connection: Connection) -> str | None:
    query = "SELECT current_setting('citus.version') FROM pg_extension WHERE extname = 'citus'"
    row = connection.execute(query).fetchone()
    return row[0] if row else None


def on_each_node(connection: Connection, query: str) -> list[dict[str, Any]]:
    """The rows from this server, and from each Citus worker."""
    as_json = f"SELECT coalesce(jsonb_agg(answer), '[]')::text FROM ({query}) AS answer"
    answers = connection.execute(f"SELECT true, ({as_json})").fetchall()
    if citus_version(connection):
        answers += connection.execute(
            "SELECT success, result FROM run_command_on_workers(%s)", [as_json]
        )
    for success, result in answers:
        if not success:
            raise BenchmarkError(f"A Citus worker did not answer: {result}")
    return [row for _, result in answers for row in json.loads(result)]


def require_durable_commits(connection: Connection, owner: str) -> None:
    query = (
        "SELECT name, current_setting('port') AS port FROM pg_settings"
        " WHERE name IN ('fsync', 'synchronous_commit') AND setting = 'off'"
    )
    if off := on_each_node(connection, query):
        raise BenchmarkError(
            f"{off[0]['name']} is off for {owner}, on the server at port {off[0]['port']}. "
            "Only durable commits are measured."
        )
