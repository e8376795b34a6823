"""The plans for splits, and the skew that they project. These need no cluster."""

import pytest

from sharding.cluster.coordinator import HASHES, ClusterError
from sharding.cluster.plans import (
    SplitPart,
    plan_drain,
    plan_isolation,
    plan_rest_of_split,
    plan_split,
)
from sharding.cluster.survey import NodeState, ShardState, Skew, Survey, skew_of, with_totals
from sharding.hashing import key_with_hash
from sharding.shard_map import Node

LOWEST, HIGHEST = HASHES[0], HASHES[-1]


def survey_of(*shards, workers="abc"):
    """Each shard is (node, lowest hash, highest hash, bytes)."""
    states = [ShardState(n, *shard, writes=0) for n, shard in enumerate(shards, 1)]
    nodes = [NodeState(name, "worker", True, None) for name in workers]
    nodes = with_totals([NodeState("coordinator", "coordinator", False, None), *nodes], states)
    return Survey(0, "13.2.0", nodes, states, [], skew_of(nodes))


def steps_of(plan):
    return [(step.kind, step.low, step.high, step.source, step.target) for step in plan.steps]


TWO_SHARDS = survey_of(("a", LOWEST, -1, 400), ("b", 0, HIGHEST, 200))


def test_skew_counts_an_empty_worker_but_not_the_coordinator():
    assert TWO_SHARDS.skew == Skew(shards=1.5, bytes=2, writes=1)


def test_a_drain_gives_the_largest_shards_to_the_lightest_nodes():
    sizes = [("a:1", 1), ("a:1", 5), ("a:1", 2), ("b", 4)]
    shards = [(node, n, n, gigabytes * 10**9) for n, (node, gigabytes) in enumerate(sizes)]
    plan = plan_drain(survey_of(*shards, workers=["a:1", "b", "c"]), Node("a", 1))
    assert [(step.low, step.target) for step in plan.steps] == [(1, "c"), (2, "b"), (0, "c")]


def test_a_split_is_made_on_the_emptiest_other_node_and_its_parts_come_back():
    plan = plan_split(TWO_SHARDS, TWO_SHARDS.shards[1], to=None)
    assert steps_of(plan) == [
        ("split", 0, HIGHEST, "b", "c"),
        ("move", 0, 2**30 - 1, "c", "b"),
        ("move", 2**30, HIGHEST, "c", "b"),
    ]
    assert (plan.bytes, plan.steps[0].blocks_writes) == (400, False)


def test_the_upper_half_stays_where_it_was_sent():
    plan = plan_split(TWO_SHARDS, TWO_SHARDS.shards[0], to="c")
    assert steps_of(plan) == [
        ("split", LOWEST, -1, "a", "c"),
        ("move", LOWEST, -(2**30) - 1, "c", "a"),
    ]
    assert (plan.skew_before, plan.skew_after) == (Skew(1.5, 2, 1), Skew(1, 1, 1))


def test_with_no_other_node_a_split_blocks_writes():
    survey = survey_of(("a", LOWEST, HIGHEST, 100), workers="a")
    [step] = plan_split(survey, survey.shards[0], to=None).steps
    assert (step.target, step.blocks_writes) == ("a", True)


@pytest.mark.parametrize(
    ("hashed", "parts"),
    [
        (7, [(0, 6, "b"), (7, 7, "c"), (8, HIGHEST, "b")]),
        (0, [(0, 0, "c"), (1, HIGHEST, "b")]),
        (HIGHEST, [(0, HIGHEST - 1, "b"), (HIGHEST, HIGHEST, "c")]),
    ],
)
def test_an_isolated_key_gets_a_shard_of_one_hash(hashed, parts):
    plan = plan_isolation(TWO_SHARDS, key_with_hash(hashed), "c", [])
    assert plan.steps[0].parts == [SplitPart(*part) for part in parts]


def test_a_shard_of_one_hash_is_moved_and_never_split():
    survey = survey_of(("a", LOWEST, 6, 100), ("a", 7, 7, 10), ("b", 8, HIGHEST, 100))
    key = key_with_hash(7)
    assert steps_of(plan_isolation(survey, key, "c", [])) == [("move", 7, 7, "a", "c")]
    assert plan_isolation(survey, key, None, []).steps == []
    with pytest.raises(ClusterError, match="single hash"):
        plan_split(survey, survey.shards[1], to=None)


def test_after_an_interrupted_split_only_parts_whose_node_still_takes_shards_move():
    parts = [SplitPart(LOWEST, -1, "c"), SplitPart(0, HIGHEST, "gone")]
    plan = plan_rest_of_split(TWO_SHARDS, LOWEST, HIGHEST, None, parts)
    assert steps_of(plan) == [("move", LOWEST, -1, "a", "c")]


def test_a_split_that_is_repeated_with_another_node_moves_all_of_the_upper_half():
    survey = survey_of(("a", 0, 49, 1), ("b", 50, 74, 1), ("c", 75, 99, 1), ("b", 100, 199, 1))
    assert steps_of(plan_rest_of_split(survey, 0, 99, "c", [])) == [("move", 50, 74, "b", "c")]
    assert plan_rest_of_split(survey, 0, 99, None, []).steps == []
    with pytest.raises(ClusterError, match="no upper half"):
        plan_rest_of_split(survey, 0, 74, "c", [])
