"""How Bolso connects to a PostgreSQL server, in the service and in commands alike."""

from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

from sharding.shard_map import Node

CONNECT_SECONDS = 2
IS_WORKER = "SELECT true FROM pg_dist_local_group WHERE groupid <> 0"
WORKER_IN_URL = (
    "BOLSO_DATABASE_URL leads to a Citus worker. It must name only the coordinator's machines. "
    "List the workers in BOLSO_DATABASE_NODES."
)

CONNECTION_OPTIONS: dict[str, Any] = {
    "autocommit": True,
    # Preparing a call gains nothing, since Citus plans each one to find the node it belongs on.
    "prepare_threshold": None,
    "connect_timeout": CONNECT_SECONDS,
    # After a failover the old primary comes back as a replica, whose balances are stale.
    "target_session_attrs": "primary",
    "client_encoding": "UTF8",
    "fallback_application_name": "bolso",
}

Connection = psycopg.Connection[Any]


def connect(url: str, **options: Any) -> Connection:
    return psycopg.connect(url, **CONNECTION_OPTIONS | options)


async def is_worker(connection: psycopg.AsyncConnection[Any]) -> bool:
    citus = await connection.execute("SELECT FROM pg_extension WHERE extname = 'citus'")
    return bool(citus.rowcount and (await connection.execute(IS_WORKER)).rowcount)


def url_of_node(url: str, node: Node) -> str:
    """`url` with the address of `node`. Its `hostaddr` is cleared, since that outranks `host`."""
    return make_conninfo(url, host=node.host, port=node.port, hostaddr="")
