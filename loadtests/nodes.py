"""Questions to the database servers behind a benchmark."""

import json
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
