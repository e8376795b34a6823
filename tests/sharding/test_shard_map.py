import random
from uuid import UUID, uuid4

import pytest

from sharding.hashing import uuid_hash
from sharding.shard_map import Node, Shard, ShardMap
from tests.sharding.writes import add, balance, new_keys, services_of, soon

pytestmark = pytest.mark.anyio

_random = random.Random(0)
KEYS = [UUID(int=0), UUID(int=2**128 - 1)]
KEYS += [UUID(int=_random.getrandbits(128)) for _ in range(20_000)]


def disagreements(cluster, shard_map):
    ports = dict(cluster.database.rows("SELECT shardid, nodeport FROM pg_dist_shard_placement"))
    shards = cluster.database.rows(
        "SELECT key, get_shard_id_for_distribution_column('wallets', key)"
        " FROM unnest(%s::uuid[]) key",
        [KEYS],
    )
    assert len(shards) == len(KEYS)
    return [
        key
        for key, shard_id in shards
        if shard_map.locate(key) != (shard_id, ("127.0.0.1", ports[shard_id]))
    ]


def test_the_hash_is_postgresqls(plain_database):
    hashes = plain_database.rows("SELECT key, uuid_hash(key) FROM unnest(%s::uuid[]) key", [KEYS])
    assert len(hashes) == len(KEYS)
    assert [key for key, theirs in hashes if uuid_hash(key) != theirs] == []


async def test_plain_postgresql_is_one_shard(plain_database):
    async with services_of(plain_database) as services:
        assert services.router.shard_map.locate(uuid4()) == Shard(0, None)


async def test_the_map_agrees_with_citus(cluster):
    async with services_of(cluster.database) as services:
        assert disagreements(cluster, services.router.shard_map) == []


@pytest.mark.drill
async def test_the_map_agrees_with_citus_after_a_split(cluster):
    async with services_of(cluster.database) as services:
        before = services.router.shard_map
        shard_id = before.locate(KEYS[2]).shard_id
        wallets = new_keys(services, 10, shard_id=shard_id)
        for wallet in wallets:
            await add(services, wallet)

        # At a key's own hash, which is then the last of its range.
        nodes = [cluster.node_id(server.port) for server in cluster.local.servers[1:]]
        cluster.database.rows(
            "SELECT citus_split_shard_by_split_points(%s, %s::text[], %s::int[], 'block_writes')",
            [shard_id, [str(uuid_hash(KEYS[2]))], nodes],
        )
        for wallet in wallets:
            await add(services, wallet)

        await soon(lambda: len(services.router.shard_map.shards) == len(before.shards) + 1)
        assert disagreements(cluster, services.router.shard_map) == []
        assert {balance(cluster.database, wallet) for wallet in wallets} == {2}


@pytest.mark.parametrize("isolated", [-(2**31) + 1, -1, 0, 123_456_789, 2**31 - 2])
def test_a_node_that_holds_one_hash_has_a_key_too(isolated):
    common, own = Node("common", 1), Node("own", 1)
    shards = Shard(1, common), Shard(2, own), Shard(3, common)
    shard_map = ShardMap((-(2**31), isolated, isolated + 1), shards)
    keys = shard_map.a_key_on_each_node
    assert [shard_map.locate(keys[node]).node for node in (common, own)] == [common, own]
