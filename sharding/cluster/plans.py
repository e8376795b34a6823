"""Plans the steps of a change. Citus picks the moves of a rebalance. Planning changes nothing."""

import json
from itertools import pairwise
from typing import Literal
from uuid import UUID

import msgspec

from sharding.cluster.coordinator import ClusterError, Coordinator, NodeDownError
from sharding.cluster.survey import ShardState, Skew, Survey, skew_of, with_totals
from sharding.hashing import uuid_hash
from sharding.shard_map import Node

BalanceBy = Literal["size", "count", "load"]

# This fraction of the mean is added to each shard's load, so that idle shards spread out too.
BASE_LOAD_FRACTION = 0.05
# As in Citus's rebalancer, this is added to each shard's size, so that small shards spread out too.
SHARD_WEIGHT_BYTES = 100 * 2**20

_BY_LOAD = """
    SET LOCAL citus.enable_ddl_propagation = off;
    CREATE FUNCTION pg_temp.load_of(bigint) RETURNS real LANGUAGE sql
    AS $$ SELECT coalesce((current_setting('bolso.loads')::jsonb ->> $1::text)::real, 0) $$;
    SELECT citus_add_rebalance_strategy(
        'bolso_by_load', 'pg_temp.load_of', 'citus_node_capacity_1',
        'citus_shard_allowed_on_node_true', 0.1, 0.01, 0.5)
"""
_STRATEGIES = {"size": "by_disk_size", "count": "by_shard_count", "load": "bolso_by_load"}


class SplitPart(msgspec.Struct):
    low: int
    high: int
    # The node that the part should end up on.
    home: str


class Step(msgspec.Struct):
    kind: Literal["move", "split"]
    # None for a part that the plan's split has yet to make.
    shard_id: int | None
    low: int
    high: int
    bytes: int
    source: str
    target: str
    parts: list[SplitPart] = []
    blocks_writes: bool = False

    @property
    def needs_split_guard(self) -> bool:
        return self.kind == "split" and not self.blocks_writes


class Plan(msgspec.Struct):
    steps: list[Step]
    bytes: int
    skew_before: Skew
    # This assumes that a split divides size and load in proportion to the parts' hash ranges.
    skew_after: Skew


def plan_rebalance(coordinator: Coordinator, survey: Survey, by: BalanceBy) -> Plan:
    with coordinator.connection.transaction(force_rollback=True):
        if by == "load":
            _define_load_strategy(coordinator, survey)
        return _plan(survey, _moves(coordinator, survey, _STRATEGIES[by]))


def plan_drain(survey: Survey, node: Node) -> Plan:
    """Gives each shard, largest first, to the node that is lightest by then.

    Citus plans a drain only for a node that is marked already, and only a superuser could mark it
    for the length of a plan.
    """
    weights = {
        other.node: (other.bytes or 0) + other.shards * SHARD_WEIGHT_BYTES
        for other in survey.nodes
        if other.takes_shards and other.node != str(node)
    }
    if not weights:
        raise ClusterError(f"No node but {node} takes shards. Add one first.")
    moves = []
    for shard in sorted(survey.shards, key=lambda shard: -(shard.bytes or 0)):
        if shard.node == str(node):
            moves.append(move := _step("move", shard, min(weights, key=weights.__getitem__)))
            weights[move.target] += move.bytes + SHARD_WEIGHT_BYTES
    return _plan(survey, moves, emptied=str(node))


def plan_split(survey: Survey, shard: ShardState, to: str | None) -> Plan:
    if shard.low == shard.high:
        raise ClusterError(f"Shard {shard.shard_id} has a single hash, so it can't be split.")
    return _plan(survey, _split(survey, shard, [(shard.low + shard.high) // 2], 1, to))


def plan_rest_of_split(
    survey: Survey, low: int, high: int, to: str | None, pending: list[SplitPart]
) -> Plan:
    """The hashes from `low` to `high` were one shard. With `to`, their upper half goes there."""
    upper = [s for s in survey.shards if (low + high) // 2 < s.high <= high] if to else []
    if upper and upper[0].low != (low + high) // 2 + 1:
        raise ClusterError("That shard was split around a wallet, so it has no upper half.")
    return _plan_moves(survey, [*pending, *(SplitPart(s.low, s.high, to or "") for s in upper)])


def plan_isolation(survey: Survey, key: UUID, to: str | None, pending: list[SplitPart]) -> Plan:
    shard, hashed = shard_of(survey, key), uuid_hash(key)
    if points := [point for point in (hashed - 1, hashed) if shard.low <= point < shard.high]:
        return _plan(survey, _split(survey, shard, points, int(hashed > shard.low), to))
    return _plan_moves(survey, [*pending, *([SplitPart(hashed, hashed, to)] if to else [])])


def _plan_moves(survey: Survey, parts: list[SplitPart]) -> Plan:
    """Plans the moves that take a split's parts to their final nodes."""
    open_nodes = {node.node for node in survey.nodes if node.takes_shards}
    homes = {(part.low, part.high): part.home for part in parts if part.home in open_nodes}
    wanted = [(shard, homes.get((shard.low, shard.high), shard.node)) for shard in survey.shards]
    return _plan(survey, [_step("move", shard, to) for shard, to in wanted if to != shard.node])


def shard_of(survey: Survey, key: UUID) -> ShardState:
    hashed = uuid_hash(key)
    return next(shard for shard in survey.shards if shard.low <= hashed <= shard.high)


def _define_load_strategy(coordinator: Coordinator, survey: Survey) -> None:
    """The strategy exists only in the current transaction, which the caller rolls back."""
    mean = sum(shard.writes_per_second or 0 for shard in survey.shards) / len(survey.shards)
    if not mean:
        raise ClusterError("No writes were seen, so there is no load to balance. Use --by size.")
    # Citus may ask for the load of any shard in a group, so each gets the group's load.
    colocated = coordinator.colocated()
    loads = {
        shard_id: (shard.writes_per_second or 0) + mean * BASE_LOAD_FRACTION
        for shard in survey.shards
        for shard_id in colocated[shard.low].values()
    }
    coordinator.rows("SELECT set_config('bolso.loads', %s, true)", json.dumps(loads))
    coordinator.rows(_BY_LOAD)


def _moves(coordinator: Coordinator, survey: Survey, strategy: str) -> list[Step]:
    found = coordinator.rows(
        "SELECT shardid, targetname, targetport FROM get_rebalance_table_shards_plan("
        "%s::regclass, rebalance_strategy => %s)",
        *(coordinator.table, strategy),
    )
    # Citus's plan may move a shard twice, and only the last target matters.
    targets = {shard_id: str(Node(host, port)) for shard_id, host, port in found}
    shards = {shard.shard_id: shard for shard in survey.shards}
    return [
        _step("move", shards[shard_id], target)
        for shard_id, target in targets.items()
        if shard_id in shards and target != shards[shard_id].node
    ]


def _step(kind: Literal["move", "split"], shard: ShardState, target: str) -> Step:
    if shard.bytes is None:
        raise NodeDownError(f"Shard {shard.shard_id} is on {shard.node}, which does not answer.")
    return Step(kind, shard.shard_id, shard.low, shard.high, shard.bytes, shard.node, target)


def _split(
    survey: Survey, shard: ShardState, points: list[int], part_to_move: int, to: str | None
) -> list[Step]:
    """All parts are made on another node, and then moved to their final nodes.

    On the shard's own node, Citus creates a part's primary key too late. An update before that
    stalls the split forever (citusdata/citus issue 6790). With no other node, writes have to wait.
    """
    others = [node for node in survey.nodes if node.takes_shards and node.node != shard.node]
    lightest = min(others, key=lambda node: node.bytes or 0).node if others else shard.node
    split = _step("split", shard, to if to and to != shard.node else lightest)
    split.blocks_writes = split.target == shard.node
    ends = [shard.low - 1, *points, shard.high]
    for number, (below, high) in enumerate(pairwise(ends)):
        home = to if to and number == part_to_move else shard.node
        split.parts.append(SplitPart(below + 1, high, home))
    moves = [
        Step(
            "move",
            None,
            p.low,
            p.high,
            round(split.bytes * _fraction(p, shard)),
            split.target,
            p.home,
        )
        for p in split.parts
        if p.home != split.target
    ]
    return [split, *moves]


def _fraction(part: SplitPart, whole: ShardState) -> float:
    return (part.high - part.low + 1) / (whole.high - whole.low + 1)


def _plan(survey: Survey, steps: list[Step], emptied: str | None = None) -> Plan:
    shards = {shard.low: shard for shard in survey.shards}
    for step in steps:
        whole = shards[step.low]
        for part in step.parts or [SplitPart(step.low, step.high, step.target)]:
            shards[part.low] = msgspec.structs.replace(
                whole,
                node=step.target,
                low=part.low,
                high=part.high,
                bytes=round(step.bytes * _fraction(part, whole)),
                writes_per_second=(whole.writes_per_second or 0) * _fraction(part, whole),
            )
    nodes = [node for node in survey.nodes if node.node != emptied]
    after = with_totals(nodes, list(shards.values()))
    return Plan(steps, sum(step.bytes for step in steps), survey.skew, skew_of(after))
