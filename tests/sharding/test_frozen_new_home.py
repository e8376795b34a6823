"""A shard's new node freezes before this process has learnt of the move."""

import asyncio
from dataclasses import replace
from uuid import UUID

import pytest
from sqlalchemy import select

from app.ledger.commands import WORKER, FindWallet
from app.ledger.database import READS_PER_NODE
from app.ledger.tables import wallets
from sharding import router
from tests.app.cards.purchases.test_stale_shard_map import a_holder_on_each_worker

pytestmark = pytest.mark.drill


def write(services, key):
    return services.ledger.submit(FindWallet(wallet_id=key, kind=None, origin=WORKER))


def read(services, key):
    query = select(wallets.c.wallet_id).where(wallets.c.wallet_id == key)
    return services.database.read_shard(key, key, query)


@pytest.mark.parametrize("call", [write, read])
def test_the_old_nodes_other_wallets_go_on(cluster, apis, monkeypatch, call):
    api = apis["direct"]
    stayed, moved = (UUID(holder.uuid) for holder in a_holder_on_each_worker(api))
    # Only a call that waits can then have the map read.
    monkeypatch.setattr(router, "REFRESH_SECONDS", 600)

    async def work(services):
        true = services.router.shard_map
        old_node, new_node = true.locate(stayed).node, true.locate(moved).node
        shards = tuple(shard._replace(node=old_node) for shard in true.shards)
        with cluster.frozen(new_node.port):
            services.router.shard_map = replace(true, shards=shards)
            stuck = [asyncio.create_task(call(services, moved)) for _ in range(READS_PER_NODE)]
            assert await call(services, stayed)
        assert all(await asyncio.gather(*stuck))

    api.with_services(work, timeout_seconds=5)
