"""Which nodes can take a write for their wallets, by the route that a purchase would take."""

import asyncio
from collections.abc import Iterator
from uuid import UUID

import psycopg
from prometheus_client.core import GaugeMetricFamily

from sharding.router import CONNECT_SECONDS, Router, name_of
from sharding.shard_map import Node, ShardMap

# Well within a probe's usual second, or one frozen node would fail the probe of every process.
PATIENCE_SECONDS = 0.25
KEYS_TO_TRY = 10_000

# It touches a shard, since the coordinator would answer a bare SELECT for a worker that is dead.
_PROBE = """
    SELECT current_setting('transaction_read_only') = 'off', count(*)
    FROM wallets WHERE wallet_id = %s
"""


class NodeChecks:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._map: ShardMap | None = None
        self._keys: dict[Node | None, UUID] = {}
        self._running: dict[Node | None, asyncio.Task[bool]] = {}
        self._last: dict[Node | None, bool] = {}

    async def answering(self) -> dict[Node | None, bool]:
        """Once some node has answered, one that is slow to counts as it did the last time."""
        keys = self._a_key_on_each_node()
        for node in keys.keys() - self._running.keys():
            self._running[node] = asyncio.create_task(self._probe(node, keys[node]))
        probes = [self._running[node] for node in keys]
        done, slow = await asyncio.wait(probes, timeout=PATIENCE_SECONDS)
        while slow and not any(probe.result() for probe in done):
            done, slow = await asyncio.wait(slow, return_when=asyncio.FIRST_COMPLETED)
        return {node: self._last.get(node, False) for node in keys}

    def collect(self) -> Iterator[GaugeMetricFamily]:
        up = GaugeMetricFamily("bolso_node_up", "Whether it answers this server.", labels=["node"])
        for node in self._keys:
            up.add_metric([name_of(node)], self._last.get(node, False))
        yield up

    async def _probe(self, node: Node | None, key: UUID) -> bool:
        try:
            async with self._router.connection(node, CONNECT_SECONDS) as connection:
                [(self._last[node], _)] = await (await connection.execute(_PROBE, [key])).fetchall()
        except psycopg.Error:
            self._last[node] = False
        finally:
            del self._running[node]
        return self._last[node]

    def _a_key_on_each_node(self) -> dict[Node | None, UUID]:
        """A node that holds nothing but an isolated wallet is left out."""
        if (shard_map := self._router.shard_map) != self._map:
            self._map, self._keys = shard_map, {}
            nodes = len({shard.node for shard in shard_map.shards})
            for number in range(KEYS_TO_TRY):
                key = UUID(int=number)
                self._keys[shard_map.locate(key).node] = key
                if len(self._keys) == nodes:
                    break
        return self._keys
