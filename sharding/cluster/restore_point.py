"""Marks one instant in the WAL of every node.

`citus_create_restore_point` holds back only the coordinator's two-phase commits. A write that
commits on one worker could be lost, while a later write on another worker is kept. So here writes
pause on every node, from before the first node is marked until after the last.
"""

import secrets
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
import psycopg
from psycopg.conninfo import make_conninfo

from sharding.cluster.coordinator import ClusterError, Coordinator
from sharding.connections import url_of_node
from sharding.polling import poll
from sharding.shard_map import Node

# Writers queue behind a lock that we wait for, so we give up soon and try again.
LOCK_WAIT_MS = 250
# If this process freezes, each node lets its writers go on by itself.
MAX_PAUSE_MS = 1000
MAX_WAIT_SECONDS = 60
RETRY_SECONDS = 1

_IDENTITY = """
    SELECT concat(system_identifier, ' ', extract(epoch FROM pg_postmaster_start_time()))
    FROM pg_control_system()
"""
# Every write locks its table on the node where it began, whichever shard it is for. The main
# table is locked first, as in a commit, to avoid a deadlock.
_TABLES = r"""
    SELECT string_agg(oid::regclass::text, ', ' ORDER BY relname <> %s, oid) FROM pg_class
    WHERE relkind IN ('r', 'p') AND NOT relispartition
        AND relnamespace = 'public'::regnamespace AND relname !~ '_\d{6,}$'
"""
# While these locks are held, no two-phase commit is decided or recovered. So a restored node can
# finish the prepared transactions that it finds.
_LOCK_CITUS = "LOCK pg_dist_node IN SHARE MODE; LOCK pg_dist_transaction IN EXCLUSIVE MODE"


class DirectNode(NamedTuple):
    """A node, with the URL that reaches it without going through the coordinator."""

    node: Node
    url: str
    identity: str

    @contextmanager
    def session(self, table: str) -> Iterator[Coordinator]:
        with Coordinator.at(self.url, table) as session:
            if session.value(_IDENTITY) != self.identity:
                raise ClusterError(f"{self.node} has restarted, or is another server from here.")
            yield session


class RestorePoint(msgspec.Struct):
    name: str
    at: datetime
    paused_ms: float
    # The WAL position of the mark on each node.
    positions: dict[str, str]


def find_direct_nodes(coordinator: Coordinator) -> list[DirectNode]:
    """The coordinator is first. Unlike other commands, a backup connects to each worker."""
    coordinator.require_superuser("a backup or a restore point")
    if coordinator.value("SELECT pg_is_in_recovery()"):
        raise ClusterError("This server is a standby. Only primaries can mark a restore point.")
    members = coordinator.registered_nodes() if coordinator.has_citus() else []
    info = coordinator.connection.info
    here = next((m.node for m in members if m.is_coordinator), Node(info.host, info.port))
    url = make_conninfo(coordinator.url, host=info.host, port=info.port, hostaddr=info.hostaddr)
    nodes = [DirectNode(here, url, coordinator.value(_IDENTITY))]
    # The URL may have a pooler's name for the database, and not the real one.
    database = coordinator.value("SELECT current_database()")
    for node in (member.node for member in members if not member.is_coordinator):
        if isinstance(identity := coordinator.run_on([node], _IDENTITY)[node], ClusterError):
            raise ClusterError(f"Every node must be up. {identity}")
        url = make_conninfo(url_of_node(coordinator.url, node), dbname=database)
        nodes.append(DirectNode(node, url, identity))
    return nodes


def mark_restore_point(
    nodes: list[DirectNode], table: str, on_wait: Callable[[str], None]
) -> RestorePoint:
    def attempt() -> RestorePoint | None:
        if not (point := _try_to_mark(nodes, table)):
            on_wait("A transaction is in the way of the pause. Trying again")
        return point

    if point := poll(attempt, MAX_WAIT_SECONDS, RETRY_SECONDS):
        return point
    raise ClusterError(
        f"Writers could not be paused in {MAX_WAIT_SECONDS} seconds. A shard is moving, "
        "or a transaction is left open: see `bolso cluster doctor`."
    )


def _try_to_mark(nodes: list[DirectNode], table: str) -> RestorePoint | None:
    # Each attempt has a new name. A failed one may leave marks, and recovery stops at the first.
    name = f"bolso_{datetime.now(UTC):%Y%m%dT%H%M%SZ}_{secrets.token_hex(3)}"
    mark = "SELECT pg_create_restore_point(%s)::text"
    # A single node is consistent at any position, so its writers need no pause.
    pauses = len(nodes) > 1
    with ExitStack() as stack, ThreadPoolExecutor(len(nodes)) as threads:
        sessions = [stack.enter_context(direct.session(table)) for direct in nodes]
        locks = [_prepare_to_lock(session) if pauses else "BEGIN" for session in sessions]
        began = time.monotonic()
        try:
            list(threads.map(Coordinator.rows, sessions, locks))
            positions = list(threads.map(lambda session: session.value(mark, name), sessions))
            at = datetime.now(UTC)
            # This fails if a node gave up its locks before the last mark.
            list(threads.map(lambda session: session.rows("COMMIT"), sessions))
        except (psycopg.OperationalError, psycopg.errors.IdleInTransactionSessionTimeout):
            # If a node is down, the next attempt reports it.
            threads.shutdown()
            for session in sessions:
                session.connection.close()
            return None
        paused_ms = round((time.monotonic() - began) * 1000, 1) if pauses else 0
        for session in sessions:
            # The switch flushes the mark, and lets an archiver copy its segment.
            session.rows("RESET statement_timeout; SELECT pg_switch_wal()")
        if [s.node for s in find_direct_nodes(sessions[0])[1:]] != [s.node for s in nodes[1:]]:
            raise ClusterError("A node joined or left the cluster meanwhile. Start again.")
    addresses = [str(direct.node) for direct in nodes]
    return RestorePoint(name, at, paused_ms, dict(zip(addresses, positions, strict=True)))


def _prepare_to_lock(session: Coordinator) -> str:
    tables = session.value(_TABLES, session.table)
    # Each node is locked over its own connection, so that a frozen one holds up no other.
    session.rows("SET citus.enable_ddl_propagation = off")
    session.rows(f"SET idle_in_transaction_session_timeout = {MAX_PAUSE_MS}")
    session.rows(f"SET statement_timeout = {LOCK_WAIT_MS}")
    return f"BEGIN; LOCK {tables} IN SHARE MODE; {_LOCK_CITUS}"
