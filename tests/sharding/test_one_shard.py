"""Watches the shards' rows and the nodes' WAL, so it does not rely on what Bolso reports."""

from contextlib import contextmanager
from functools import partial

import pytest

from tests.support.client import at_once, expect
from tests.support.clusters import rows

# The shards of one hash range, one for each table, count as one: the shard of `wallets`.
ROW_VERSIONS = """
    SELECT home.shardid, t.logicalrelid::text, run.result
    FROM pg_dist_partition t
    JOIN pg_class ON oid = t.logicalrelid AND NOT relispartition AND t.partmethod = 'h'
    CROSS JOIN run_command_on_shards(t.logicalrelid, 'SELECT sum(xmin::text::bigint) FROM %s') run
    JOIN pg_dist_shard s ON s.shardid = run.shardid
    JOIN pg_dist_shard home
        ON home.logicalrelid = 'wallets'::regclass AND home.shardminvalue = s.shardminvalue
"""
PREPARES = """
    SELECT FROM pg_get_wal_records_info(%s, pg_current_wal_flush_lsn())
    WHERE resource_manager = 'Transaction' AND record_type = 'PREPARE'
"""


@contextmanager
def watching(database):
    """No worker may run meanwhile, since its jobs write to many shards and in two phases."""
    database.rows("CREATE EXTENSION IF NOT EXISTS pg_walinspect")
    starts = [rows(url, "SELECT pg_current_wal_flush_lsn()")[0][0] for url in database.node_urls]
    before, seen = set(database.rows(ROW_VERSIONS)), {}
    yield seen
    seen["shards"] = {shard for shard, *_ in set(database.rows(ROW_VERSIONS)) - before}
    seen["prepared"] = 0
    for url, start in zip(database.node_urls, starts, strict=True):
        # An empty stretch of WAL is an error, so commit one record.
        rows(url, "SELECT pg_logical_emit_message(true, 'test', '')")
        seen["prepared"] += len(rows(url, PREPARES, [start]))


@pytest.mark.parametrize("route", ["direct", "coordinator"])
def test_a_purchase_writes_to_one_shard_in_one_phase(cluster, apis, holders, route):
    holder = next(iter(holders.values()))[0]
    with watching(cluster.database) as seen:
        for _ in range(2):
            expect(apis[route].buy(holder.card, 1), 201)
    assert seen == {"shards": {cluster.place_of(holder.uuid)[0]}, "prepared": 0}


@pytest.mark.parametrize("route", ["direct", "coordinator"])
def test_racing_batches_of_many_wallets_commit_in_one_phase_too(cluster, apis, holders, route):
    everyone = [holder for group in holders.values() for holder in group]
    with watching(cluster.database) as seen:
        answers = at_once([partial(apis[route].buy, holder.card, 1) for holder in everyone] * 15)
    assert {answer.status_code for answer in answers} == {201}
    assert seen == {"shards": {cluster.place_of(h.uuid)[0] for h in everyone}, "prepared": 0}


def test_the_watch_does_see_a_write_across_workers(cluster, holders):
    wallets = [group[0].uuid for group in holders.values()]
    with watching(cluster.database) as seen:
        cluster.database.rows(
            "UPDATE wallets SET version = version WHERE wallet_id IN (%s, %s)", wallets
        )
    assert seen == {"shards": {cluster.place_of(wallet)[0] for wallet in wallets}, "prepared": 2}
