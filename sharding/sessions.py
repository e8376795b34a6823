"""Detects transaction pooling, under which locks and settings would leak to other clients."""

from contextlib import ExitStack

from sharding.connections import Connection, connect

# Each takes one of a pooler's idle backends. PgBouncer hands out the most recently used first.
TEST_CONNECTIONS = 3


class PooledError(Exception):
    pass


def is_direct(connection: Connection) -> bool:
    """Whether there is no pooler. A pooler announces a made-up process id."""
    return connection.info.backend_pid == _backend(connection)


def require_session(connection: Connection, url: str) -> None:
    """Refuses a connection whose backend changes, or serves another client too."""
    if is_direct(connection):
        return
    ours = _backend(connection)
    with ExitStack() as stack:
        for _ in range(TEST_CONNECTIONS):
            other = stack.enter_context(connect(url))
            stack.enter_context(other.transaction())
            if _backend(other) == ours or _backend(connection) != ours:
                raise PooledError(
                    "This command holds a lock for as long as it runs, which transaction pooling "
                    "can't do. Point BOLSO_ADMIN_DATABASE_URL at PostgreSQL itself."
                )


def _backend(connection: Connection) -> int:
    return int(connection.execute("SELECT pg_backend_pid()").fetchall()[0][0])
