"""How Bolso connects to a PostgreSQL server, in the service and in commands alike."""

from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

from sharding.shard_map import Node

CONNECT_SECONDS = 2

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


def url_of_node(url: str, node: Node) -> str:
    """`url` with the address of `node`. Its `hostaddr` is cleared, since that outranks `host`."""
    return make_conninfo(url, host=node.host, port=node.port, hostaddr="")
