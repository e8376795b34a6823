"""What a change would do. Citus's rebalancer picks the moves. Planning changes nothing."""

import json
from typing import Literal
from uuid import UUID

import msgspec

from sharding.cluster.coordinator import ClusterError, Coordinator
from sharding.cluster.survey import ShardState, Skew, Survey, skew_of, with_totals
from sharding.hashing import uuid_hash
from sharding.shard_map import Node

Measure = Literal["size", "count", "load"]

# An idle shard costs this share of the mean, so that such shards spread out too.
IDLE_SHARE = 0.05

_BY_LOAD = """
    SET LOCAL citus.enable_ddl_propagation = off;
    CREATE FUNCTION pg_temp.load_of(bigint) RETURNS real LANGUAGE sql
    AS $$ SELECT coalesce((current_setting('bolso.loads')::jsonb ->> $1::text)::real, 0) $$;
    SELECT citus_add_rebalance_strategy(
        'bolso_by_load', 'pg_temp.load_of', 'citus_node_capacity_1',
        'citus_shard_allowed_on_node_true', 0.1, 0.01, 0.5)
"""
_STRATEGIES = {"size": "by_disk_size", "count": "by_shard_count", "load": "bolso_by_load"}


class Step(msgspec.Struct):
    kind: Literal["move", "split"]
    shard_id: int
    low: int
    high: int
    bytes: int
    source: str
    # For a split, the node of its second part.
    target: str
    # For a split, the highest hash of each part but the last, and each part's node.
    points: list[int] = []
    part_nodes: list[str] = []


class Plan(msgspec.Struct):
    steps: list[Step]
    bytes: int
    skew_before: Skew
    # A projection: it takes a split's parts to be as large and busy as their share of the hashes.
    skew_after: Skew


def plan_rebalance(coordinator: Coordinator, survey: Survey, by: Measure) -> Plan:
    with coordinator.connection.transaction(force_rollback=True):
        if by == "load":
            _define_load_strategy(coordinator, survey)
        return _plan(survey, _moves(coordinator, survey, _STRATEGIES[by], drain_only=False))


def plan_drain(coordinator: Coordinator, survey: Survey, node: Node) -> Plan:
    coordinator.member(node)
    if not any(other.takes_shards and other.node != str(node) for other in survey.nodes):
        raise ClusterError(f"No node but {node} takes shards. Add one first.")
    with coordinator.connection.transaction(force_rollback=True):
        coordinator.rows("SELECT citus_set_node_property(%s, %s, 'shouldhaveshards', false)", *node)
        moves = _moves(coordinator, survey, _STRATEGIES["size"], drain_only=True)
    return _plan(survey, [move for move in moves if move.source == str(node)], emptied=str(node))


def plan_split(survey: Survey, shard: ShardState, to: str | None) -> Plan:
    if shard.low == shard.high:
        raise ClusterError(f"Shard {shard.shard_id} has a single hash, so it can't be split.")
    return _plan(survey, [_split(shard, [(shard.low + shard.high) // 2], 1, to)])


def plan_isolation(survey: Survey, key: UUID, to: str | None) -> Plan:
    shard, hashed = shard_of(survey, key), uuid_hash(key)
    if points := [point for point in (hashed - 1, hashed) if shard.low <= point < shard.high]:
        return _plan(survey, [_split(shard, points, int(hashed > shard.low), to)])
    return _plan(survey, [_step("move", shard, to)] if to and to != shard.node else [])


def shard_of(survey: Survey, key: UUID) -> ShardState:
    hashed = uuid_hash(key)
    return next(shard for shard in survey.shards if shard.low <= hashed <= shard.high)


def nothing(survey: Survey) -> Plan:
    return _plan(survey, [])


def _define_load_strategy(coordinator: Coordinator, survey: Survey) -> None:
    """Only for this transaction."""
    mean = sum(shard.writes_per_second for shard in survey.shards) / len(survey.shards)
    if not mean:
        raise ClusterError("No writes were seen, so there is no load to balance. Use --by size.")
    # Citus asks about any one shard of a group.
    colocated = coordinator.colocated()
    loads = {
        shard_id: shard.writes_per_second + mean * IDLE_SHARE
        for shard in survey.shards
        for shard_id in colocated[shard.low].values()
    }
    coordinator.rows("SELECT set_config('bolso.loads', %s, true)", json.dumps(loads))
    coordinator.rows(_BY_LOAD)


def _moves(coordinator: Coordinator, survey: Survey, strategy: str, drain_only: bool) -> list[Step]:
    found = coordinator.rows(
        "SELECT shardid, targetname, targetport FROM get_rebalance_table_shards_plan("
        "%s::regclass, drain_only => %s, rebalance_strategy => %s)",
        *(coordinator.table, drain_only, strategy),
    )
    # It may move a shard twice, and only the last target matters.
    targets = {shard_id: str(Node(host, port)) for shard_id, host, port in found}
    shards = {shard.shard_id: shard for shard in survey.shards}
    return [
        _step("move", shards[shard_id], target)
        for shard_id, target in targets.items()
        if shard_id in shards and target != shards[shard_id].node
    ]


def _step(kind: Literal["move", "split"], shard: ShardState, target: str) -> Step:
    return Step(kind, shard.shard_id, shard.low, shard.high, shard.bytes, shard.node, target)


def _split(shard: ShardState, points: list[int], leaving_part: int, to: str | None) -> Step:
    step = _step("split", shard, to or shard.node)
    step.points, step.part_nodes = points, [shard.node] * (len(points) + 1)
    step.part_nodes[leaving_part] = step.target
    return step


def _plan(survey: Survey, steps: list[Step], emptied: str | None = None) -> Plan:
    shards = {shard.shard_id: [shard] for shard in survey.shards}
    for step in steps:
        [whole] = shards[step.shard_id]
        ends = [step.low - 1, *step.points, step.high]
        shards[step.shard_id] = [
            _part(whole, node, (ends[n + 1] - ends[n]) / (step.high - step.low + 1))
            for n, node in enumerate(step.part_nodes or [step.target])
        ]
    nodes = [node for node in survey.nodes if node.node != emptied]
    after = with_totals(nodes, [part for parts in shards.values() for part in parts])
    return Plan(steps, sum(step.bytes for step in steps), survey.skew, skew_of(after))


def _part(whole: ShardState, node: str, share: float) -> ShardState:
    return msgspec.structs.replace(
        whole,
        node=node,
        bytes=round(whole.bytes * share),
        writes_per_second=whole.writes_per_second * share,
    )
