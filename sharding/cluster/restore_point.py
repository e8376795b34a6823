"""Marks one instant in the WAL of every node.

`citus_create_restore_point` holds back only the coordinator's two-phase commits. A write that
commits on one worker, and its sequel on another, could fall on either side of it. So here no node
commits a write from before the first mark until after the last.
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
from sharding.shard_map import Node

# Writers queue behind a lock that we wait for, so we give up soon and try again.
LOCK_WAIT_MS = 250
# If this process freezes, each node lets its writers go on by itself.
HOLD_MS = 1000
PATIENCE_SECONDS = 60
RETRY_SECONDS = 1

_IDENTITY = """
    SELECT concat(system_identifier, ' ', extract(epoch FROM pg_postmaster_start_time()))
    FROM pg_control_system()
"""
# Every write locks its table on the node where it began, whichever shard it is for. The leading
# table is first, as in a commit.
_TABLES = r"""
    SELECT string_agg(oid::regclass::text, ', ' ORDER BY relname <> %s, oid) FROM pg_class
    WHERE relkind IN ('r', 'p') AND NOT relispartition
        AND relnamespace = 'public'::regnamespace AND relname !~ '_\d{6,}$'
"""
# No two-phase commit is then decided or recovered, so a restored node can settle those it finds.
_LOCK_CITUS = "LOCK pg_dist_node IN SHARE MODE; LOCK pg_dist_transaction IN EXCLUSIVE MODE"


class Source(NamedTuple):
    """A node, as the cluster knows it and as we reach it."""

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
    # By node.
    positions: dict[str, str]


def find_sources(coordinator: Coordinator) -> list[Source]:
    """The coordinator is first. Unlike all else here, a backup connects to each worker itself."""
    if coordinator.value("SHOW is_superuser") != "on":
        raise ClusterError("BOLSO_ADMIN_DATABASE_URL must name a superuser for this.")
    if coordinator.value("SELECT pg_is_in_recovery()"):
        raise ClusterError("This server is a standby. Only primaries can mark a restore point.")
    members = coordinator.registered_nodes() if coordinator.has_citus() else []
    if members and coordinator.value("SELECT groupid FROM pg_dist_local_group"):
        raise ClusterError("BOLSO_ADMIN_DATABASE_URL names a worker, and not the coordinator.")
    info = coordinator.connection.info
    here = next((m.node for m in members if m.is_coordinator), Node(info.host, info.port))
    url = make_conninfo(coordinator.url, host=info.host, port=info.port, hostaddr=info.hostaddr)
    sources = [Source(here, url, coordinator.value(_IDENTITY))]
    # A pooler may know it by another name.
    database = coordinator.value("SELECT current_database()")
    for node in (member.node for member in members if not member.is_coordinator):
        if isinstance(identity := coordinator.run_on([node], _IDENTITY)[node], ClusterError):
            raise ClusterError(f"Every node must be up. {identity}")
        place = {"host": node.host, "port": node.port, "hostaddr": "", "dbname": database}
        sources.append(Source(node, make_conninfo(coordinator.url, **place), identity))
    return sources


def mark_restore_point(
    sources: list[Source], table: str, on_wait: Callable[[str], None]
) -> RestorePoint:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (point := _try_to_mark(sources, table)):
        if time.monotonic() > deadline:
            raise ClusterError(
                f"Writers could not be paused in {PATIENCE_SECONDS} seconds. A shard is moving, "
                "or a transaction is left open: see `bolso cluster doctor`."
            )
        on_wait("A transaction is in the way of the pause. Trying again")
        time.sleep(RETRY_SECONDS)
    return point


def _try_to_mark(sources: list[Source], table: str) -> RestorePoint | None:
    # A try that fails may leave marks, and recovery stops at the first of a name.
    name = f"bolso_{datetime.now(UTC):%Y%m%dT%H%M%SZ}_{secrets.token_hex(3)}"
    mark = "SELECT pg_create_restore_point(%s)::text"
    # One node has nobody to agree with.
    pauses = len(sources) > 1
    with ExitStack() as stack, ThreadPoolExecutor(len(sources)) as threads:
        sessions = [stack.enter_context(source.session(table)) for source in sources]
        locks = [_prepare_to_lock(session) if pauses else "BEGIN" for session in sessions]
        began = time.monotonic()
        try:
            list(threads.map(Coordinator.rows, sessions, locks))
            positions = list(threads.map(lambda session: session.value(mark, name), sessions))
            at = datetime.now(UTC)
            # This fails if a node gave up its locks before the last mark.
            list(threads.map(lambda session: session.rows("COMMIT"), sessions))
        except (psycopg.OperationalError, psycopg.errors.IdleInTransactionSessionTimeout):
            # If a node is down, the next try says so.
            threads.shutdown()
            for session in sessions:
                session.connection.close()
            return None
        paused_ms = round((time.monotonic() - began) * 1000, 1) if pauses else 0
        for session in sessions:
            # Flushes the mark, and hands it to an archiver.
            session.rows("RESET statement_timeout; SELECT pg_switch_wal()")
        if [s.node for s in find_sources(sessions[0])[1:]] != [s.node for s in sources[1:]]:
            raise ClusterError("A node joined or left the cluster meanwhile. Start again.")
    nodes = [str(source.node) for source in sources]
    return RestorePoint(name, at, paused_ms, dict(zip(nodes, positions, strict=True)))


def _prepare_to_lock(session: Coordinator) -> str:
    tables = session.value(_TABLES, session.table)
    # Each node is locked over its own connection, so that a frozen one holds up no other.
    session.rows("SET citus.enable_ddl_propagation = off")
    session.rows(f"SET idle_in_transaction_session_timeout = {HOLD_MS}")
    session.rows(f"SET statement_timeout = {LOCK_WAIT_MS}")
    return f"BEGIN; LOCK {tables} IN SHARE MODE; {_LOCK_CITUS}"
