"""Which shard holds a key, and which node holds that shard."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import NamedTuple, Self
from uuid import UUID

from psycopg import AsyncConnection

from sharding.hashing import uuid_hash


class Node(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class Shard(NamedTuple):
    shard_id: int
    # None stands for the server that the user's URL names: the coordinator, or plain PostgreSQL.
    node: Node | None


_PLACEMENTS = """
    SELECT shardminvalue::integer, shardid, groupid, nodename, nodeport
    FROM pg_dist_shard JOIN pg_dist_placement USING (shardid) JOIN pg_dist_node USING (groupid)
    WHERE logicalrelid = %s::regclass AND noderole = 'primary'
    ORDER BY 1
"""


@dataclass(frozen=True)
class ShardMap:
    lowest_hashes: tuple[int, ...] = ()
    shards: tuple[Shard, ...] = (Shard(0, None),)

    @classmethod
    async def read(cls, connection: AsyncConnection, table: str) -> Self:
        """The map of `table` and all that is colocated with it. Without Citus, one shard."""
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
                for _, shard_id, group, host, port in rows
            ),
        )

    def locate(self, key: UUID) -> Shard:
        if not self.lowest_hashes:
            return self.shards[0]
        return self.shards[bisect_right(self.lowest_hashes, uuid_hash(key)) - 1]

    @property
    def workers(self) -> set[Node]:
        return {shard.node for shard in self.shards if shard.node}
