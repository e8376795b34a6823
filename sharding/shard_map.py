"""Which shard holds a key, and which node holds that shard."""

from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self
from uuid import UUID

from psycopg import AsyncConnection

from sharding.hashing import key_with_hash, uuid_hash


class Node(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def name_of(node: Node | None) -> str:
    return str(node or "coordinator")


class Shard(NamedTuple):
    shard_id: int
    # None stands for the server that the user's URL names: the coordinator, or plain PostgreSQL.
    node: Node | None


_PLACEMENTS = """
    SELECT shardminvalue::integer, shardid, groupid, nodename, nodeport, poolinfo
    FROM pg_dist_shard JOIN pg_dist_placement USING (shardid) JOIN pg_dist_node USING (groupid)
        LEFT JOIN pg_dist_poolinfo USING (nodeid)
    WHERE logicalrelid = %s::regclass AND noderole = 'primary'
    ORDER BY 1
"""


@dataclass(frozen=True)
class ShardMap:
    lowest_hashes: tuple[int, ...] = ()
    shards: tuple[Shard, ...] = (Shard(0, None),)
    # Where a worker's connection pooler listens, as a connection string.
    poolers: dict[Node, str] = field(default_factory=dict)

    @classmethod
    async def read(cls, connection: AsyncConnection, table: str) -> Self:
        """Reads the map of `table` and its colocated tables. Without Citus, it has one shard."""
        citus = await connection.execute("SELECT FROM pg_extension WHERE extname = 'citus'")
        if not citus.rowcount:
            return cls()
        rows = await (await connection.execute(_PLACEMENTS, [table])).fetchall()
        if not rows:
            return cls()
        return cls(
            tuple(row[0] for row in rows),
            tuple(
                Shard(shard_id, Node(host, port) if group else None)
                for _, shard_id, group, host, port, _ in rows
            ),
            {Node(host, port): pooler for *_, host, port, pooler in rows if pooler},
        )

    def locate(self, key: UUID) -> Shard:
        if not self.lowest_hashes:
            return self.shards[0]
        return self.shards[bisect_right(self.lowest_hashes, uuid_hash(key)) - 1]

    @property
    def workers(self) -> set[Node]:
        return {shard.node for shard in self.shards if shard.node}

    @cached_property
    def nodes(self) -> set[Node | None]:
        """The workers and the coordinator, whether or not the coordinator holds shards."""
        return {None, *self.workers}

    @cached_property
    def a_key_on_each_node(self) -> dict[Node | None, UUID]:
        lows = zip(self.shards, self.lowest_hashes or (0,), strict=True)
        return {shard.node: key_with_hash(low) for shard, low in lows}
