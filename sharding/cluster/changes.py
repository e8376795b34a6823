"""Runs a plan's steps, one at a time, and verifies that each lost nothing.

Citus's background rebalancer would retry a failing step for half an hour and report nothing. Here
a step is one statement, so the user sees its error. Each step is recorded in `shard_changes`
before it starts, so that the next run can still verify it after a crash.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Protocol

import msgspec
import psycopg
from psycopg.types.json import Jsonb
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from sharding.cluster.coordinator import (
    ClusterError,
    Coordinator,
    DamageError,
    ShardGroup,
    parse_node,
)
from sharding.cluster.plans import SplitPart, Step
from sharding.cluster.split_guard import install_split_guard
from sharding.cluster.supervision import supervised
from sharding.cluster.survey import running_moves
from sharding.polling import poll

OTHER_CHANGE_SECONDS = 10
# Writers queue behind a cutover that waits for a lock, so it gives up soon and the step runs again.
CUTOVER_LOCK_MS = 500
# A worker ends a cutover that stands still this long, even if the coordinator and we are gone.
CUTOVER_IDLE_MS = 4000
TRIES = 4
CLEAN_UP_SECONDS = 60

_CUTOVER_FAILURES = (
    psycopg.errors.LockNotAvailable,
    psycopg.errors.DeadlockDetected,
    psycopg.errors.IdleInTransactionSessionTimeout,
)
# The join skips the records of nodes that have left, which Citus never cleans up.
_TO_CLEAN = "SELECT count(*) FROM pg_dist_cleanup JOIN pg_dist_node ON groupid = node_group_id"
# Citus would wait two hours for a subscription that fails again and again.
_FAILING = """
    SELECT subname FROM pg_stat_subscription_stats
    WHERE subname ^@ 'citus_shard_' AND apply_error_count >= 3
"""


class IntegrityCheck(Protocol):
    """Verifies that a step lost no data. The caller supplies it, since it knows the tables."""

    def measure(self, coordinator: Coordinator, shards: list[ShardGroup]) -> dict[str, Any]:
        """Summarizes the shards before a step. The result is stored, and comes back as `before`."""

    def read_old_copy(
        self, coordinator: Coordinator, old_copy: ShardGroup, before: dict[str, Any]
    ) -> dict[str, Any]:
        """Returns more entries for `before`, from the old copy, which the cutover has frozen."""

    def compare(
        self, coordinator: Coordinator, shards: list[ShardGroup], before: dict[str, Any]
    ) -> str:
        """Describes what it verified, or raises DamageError if something was lost."""


class VerifiedStep(msgspec.Struct):
    kind: str
    shard_id: int
    # The shards that now have its hashes.
    shards: list[int]
    proof: str


@contextmanager
def exclusive_change(coordinator: Coordinator, lock: int) -> Iterator[None]:
    """Holds the advisory lock that lets only one change or backup run at a time."""
    coordinator.require_session()
    if coordinator.has_citus() and coordinator.value("SELECT true FROM pg_dist_poolinfo"):
        # Without this, a step would reuse a cached connection that leads to a pooler.
        coordinator.rows("SET citus.max_cached_conns_per_worker = 0")
    # The wait gives the server time to notice that an earlier run was killed.
    take_lock = partial(coordinator.value, "SELECT pg_try_advisory_lock(%s)", lock)
    if not poll(take_lock, OTHER_CHANGE_SECONDS, 0.2):
        raise ClusterError(
            "Another change of the cluster is running, or a backup. Wait. If it was abandoned, it "
            "ends when every node answers again: see `bolso cluster doctor`."
        )
    try:
        yield
    finally:
        with suppress(psycopg.Error):
            coordinator.rows("SELECT pg_advisory_unlock(%s)", lock)


class StepRunner:
    def __init__(self, coordinator: Coordinator, integrity: IntegrityCheck) -> None:
        self._coordinator = coordinator
        self._integrity = integrity

    def clean_up(self) -> bool:
        """Drops old shard copies and a failed step's slots. Returns whether all are gone."""
        coordinator, workers = self._coordinator, self._coordinator.workers()
        if coordinator.silent_nodes(workers):
            return False
        with supervised(coordinator, workers):
            return self._drop_leftovers()

    def hashes_of_split(self, shard_id: int) -> tuple[int, int] | None:
        """The lowest and the highest hash that a shard had, if it was split."""
        query = "SELECT low, high FROM shard_changes WHERE kind = 'split' AND shard_id = %s"
        return next(((row.low, row.high) for row in self._coordinator.rows(query, shard_id)), None)

    def pending_parts(self) -> list[SplitPart]:
        """The parts of earlier splits that may not have reached their final node yet."""
        found = self._coordinator.rows("SELECT parts FROM shard_changes ORDER BY started_at")
        return [
            part for (parts,) in found for part in msgspec.convert(parts or [], list[SplitPart])
        ]

    def clear_pending_parts(self) -> None:
        self._coordinator.rows("UPDATE shard_changes SET parts = NULL WHERE parts IS NOT NULL")

    def verify_steps(self, from_old_copy: dict[str, Any] | None = None) -> list[VerifiedStep]:
        """Verifies each recorded step that has no proof yet, and stores its proof."""
        coordinator, checked = self._coordinator, []
        for row in coordinator.rows("SELECT * FROM shard_changes WHERE proof IS NULL"):
            shards = _shards_within(coordinator, row.low, row.high)
            try:
                proof = self._integrity.compare(
                    coordinator, shards, row.measured | (from_old_copy or {})
                )
            except DamageError as error:
                # This keeps the old copies for a repair. Citus would drop them within seconds.
                coordinator.rows("DELETE FROM pg_dist_cleanup WHERE policy_type = 2")
                raise DamageError(
                    f"{error} Any copy from before the {row.kind} that is still on {row.source} "
                    "is kept. See the DBA's runbook."
                ) from None
            update = "UPDATE shard_changes SET proof = %s WHERE started_at = %s"
            coordinator.rows(update, proof, row.started_at)
            checked.append(
                VerifiedStep(row.kind, row.shard_id, [s.shard_id for s in shards], proof)
            )
        return checked

    def run(self, step: Step, on_phase: Callable[[str], None]) -> VerifiedStep:
        def on_poll(watcher: Coordinator) -> None:
            for moving in running_moves(watcher):
                on_phase(moving.phase)
            _check_replication(watcher, step.target)

        def describe_state(watcher: Coordinator) -> str:
            shards = _shards_within(watcher, step.low, step.high)
            return " ".join(f"Shard {shard.shard_id} is on {shard.node}." for shard in shards)

        with supervised(self._coordinator, self._coordinator.workers(), on_poll, describe_state):
            return self._run(step, on_phase)

    def _run(self, step: Step, on_phase: Callable[[str], None]) -> VerifiedStep:
        coordinator = self._coordinator
        on_phase("Measuring")
        [shard] = _shards_within(coordinator, step.low, step.high)
        step = msgspec.structs.replace(step, shard_id=shard.shard_id)
        measured = self._integrity.measure(coordinator, [shard])
        started_at = coordinator.value(
            "INSERT INTO shard_changes (kind, shard_id, low, high, source, target, parts, measured)"
            " VALUES (%s, %s, %s, %s, %s, %s, %s, %s) RETURNING started_at",
            *(step.kind, step.shard_id, step.low, step.high, step.source, step.target),
            Jsonb(msgspec.to_builtins(step.parts)) if step.parts else None,
            Jsonb(measured),
        )

        def prepare_to_retry(_: object) -> None:
            on_phase("The cutover was held up. Trying again")

        retrying = Retrying(
            retry=retry_if_exception_type(_CUTOVER_FAILURES),
            stop=stop_after_attempt(TRIES),
            before_sleep=prepare_to_retry,
            reraise=True,
        )
        retrying(self._execute, step, on_phase)
        coordinator.rows(
            "UPDATE shard_changes SET done_at = now() WHERE started_at = %s", started_at
        )
        from_old_copy = None
        # Citus may have dropped the old copy already.
        with suppress(ClusterError):
            from_old_copy = self._integrity.read_old_copy(coordinator, shard, measured)
        on_phase("Checking")
        return self.verify_steps(from_old_copy)[-1]

    def _drop_leftovers(self) -> bool:
        coordinator = self._coordinator
        nodes = [member.node for member in coordinator.registered_nodes()]
        recovered = coordinator.run_on(nodes, "SELECT recover_prepared_transactions()")
        if any(isinstance(result, ClusterError) for result in recovered.values()):
            return False

        def is_clean() -> bool:
            if coordinator.value(_TO_CLEAN):
                coordinator.rows("CALL citus_cleanup_orphaned_resources()")
            return not coordinator.value(_TO_CLEAN)

        return poll(is_clean, CLEAN_UP_SECONDS, 0.1)

    def _execute(self, step: Step, on_phase: Callable[[str], None]) -> None:
        coordinator = self._coordinator
        # An earlier step or try may have left a table with a name that this one needs.
        self._drop_leftovers()
        if step.needs_split_guard:
            install_split_guard(coordinator, parse_node(step.source))
        on_phase("Starting")
        source, target = (
            coordinator.registered_node(parse_node(n)).node_id for n in (step.source, step.target)
        )
        mode = "block_writes" if step.blocks_writes else "auto"
        with coordinator.connection.transaction(), _bypassing_poolers(coordinator, step.source):
            coordinator.rows("SET LOCAL citus.propagate_set_commands = 'local'")
            coordinator.rows(f"SET LOCAL lock_timeout = {CUTOVER_LOCK_MS}")
            if not step.blocks_writes:
                # schema/functions/shards.sql says why the limit has a second name.
                for name in ("idle_in_transaction_session_timeout", "bolso.cutover_idle_ms"):
                    coordinator.rows(f"SET LOCAL {name} = {CUTOVER_IDLE_MS}")
            if step.kind == "move":
                move = "SELECT citus_move_shard_placement(%s, %s::integer, %s::integer, %s)"
                coordinator.rows(move, step.shard_id, source, target, mode)
            else:
                split = (
                    "SELECT citus_split_shard_by_split_points(%s, %s::text[], %s::integer[], %s)"
                )
                points = [str(part.high) for part in step.parts[:-1]]
                coordinator.rows(split, step.shard_id, points, [target] * len(step.parts), mode)


def _shards_within(coordinator: Coordinator, low: int, high: int) -> list[ShardGroup]:
    return [shard for shard in coordinator.shards() if low <= shard.low and shard.high <= high]


@contextmanager
def _bypassing_poolers(coordinator: Coordinator, source: str) -> Iterator[None]:
    """A step needs sessions and a replication connection, which a pooler does not give.

    So the step deletes the rows of pg_dist_poolinfo and inserts them again, in its own
    transaction. Other sessions always see the rows, even if this process is killed.
    """
    poolers = coordinator.rows("SELECT nodeid, poolinfo FROM pg_dist_poolinfo")
    if poolers:
        # A slot on the coordinator would wait forever for this transaction once it has written.
        if coordinator.registered_node(parse_node(source)).is_coordinator:
            raise ClusterError(
                "A shard can't leave the coordinator while its pg_dist_poolinfo has rows. "
                "Delete them, and put them back afterwards."
            )
        coordinator.rows("DELETE FROM pg_dist_poolinfo")
    yield
    for pooler in poolers:
        coordinator.rows("INSERT INTO pg_dist_poolinfo VALUES (%s, %s)", *pooler)


def _check_replication(coordinator: Coordinator, target: str) -> None:
    [failing] = coordinator.ask([parse_node(target)], _FAILING).values()
    if failing and isinstance(failing, list):
        raise ClusterError(f"{target} keeps failing to apply the shard's changes. See its log.")
