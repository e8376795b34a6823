"""Questions to the database servers behind a benchmark."""

import os
from typing import Any

from app.operations.cluster.ledger import connect_to_coordinator
from app.platform.settings import DatabaseSettings
from loadtests.harness.errors import BenchmarkError
from loadtests.scenarios import CLIENTS_PER_NODE, MAX_CONNECTIONS
from sharding.cluster.coordinator import ClusterError, Coordinator
from sharding.connections import Connection, connect
from sharding.shard_map import Node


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


def required_admin_url(needed_by: str) -> str:
    if url := admin_url():
        return url
    raise BenchmarkError(f"{needed_by} needs BOLSO_ADMIN_DATABASE_URL.")


def engine_name(connection: Connection) -> str:
    return f"Citus {version}" if (version := citus_version(connection)) else "plain PostgreSQL"


def citus_version(connection: Connection) -> str | None:
    query = "SELECT current_setting('citus.version') FROM pg_extension WHERE extname = 'citus'"
    row = connection.execute(query).fetchone()
    return row[0] if row else None


def full_rate_connections() -> int:
    """Each node that has shards has a queue of its own to keep full."""
    with connect_to_ledger() as ledger:
        if not citus_version(ledger):
            return CLIENTS_PER_NODE
        [(nodes,)] = ledger.execute(
            "SELECT greatest(1, count(DISTINCT groupid)) FROM pg_dist_placement"
            " JOIN pg_dist_shard USING (shardid) WHERE logicalrelid = 'wallets'::regclass"
        )
    return min(CLIENTS_PER_NODE * int(nodes), MAX_CONNECTIONS)


def on_each_node(connection: Connection, query: str) -> list[dict[str, Any]]:
    """The rows from this server, and from each Citus worker."""
    coordinator = Coordinator(connection, connection.info.dsn, "wallets")
    rows = coordinator.ask_here(query)
    if coordinator.has_citus():
        workers = coordinator.rows("SELECT * FROM citus_get_active_worker_nodes()")
        for answer in coordinator.ask([Node(*row) for row in workers], query).values():
            if isinstance(answer, ClusterError):
                raise BenchmarkError(f"A Citus worker did not answer: {answer}")
            rows += answer
    return rows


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


_CHANGES = """
    SELECT shard_id, low, high, extract(epoch FROM started_at)::float AS began,
        extract(epoch FROM done_at)::float AS ended
    FROM shard_changes WHERE started_at > to_timestamp(%s) ORDER BY started_at
"""


def shard_changes(admin_url: str, since: float) -> list[Any]:
    with connect_to_coordinator(admin_url) as coordinator:
        return coordinator.rows(_CHANGES, since)
