"""What the router reports to Prometheus."""

from collections import deque
from uuid import UUID

from prometheus_client import Counter, Gauge

from sharding.shard_map import Node, ShardMap

# This bounds the memory while the map can't be refreshed.
REMEMBERED_BATCHES = 2_000

POOL_IN_USE = Gauge(
    "bolso_pool_connections_in_use", "Busy connections.", ["pool"], multiprocess_mode="livesum"
)
POOL_LIMIT = Gauge(
    "bolso_pool_connections_limit", "The most it may open.", ["pool"], multiprocess_mode="livesum"
)
POOL_WAIT = Counter("bolso_pool_wait_seconds", "Time spent waiting for a connection.", ["pool"])
_MISROUTED = Counter(
    "bolso_misrouted_batches", "Batches that Citus had to forward to another node.", ["cause"]
)
STALE_MAP, NO_DIRECT_ROUTE = _MISROUTED.labels("stale_map"), _MISROUTED.labels("no_direct_route")


class SentBatches:
    """Citus forwards a call silently, so only the next map shows which ones were misrouted."""

    def __init__(self) -> None:
        self._sent: deque[tuple[Node | None, list[UUID]]] = deque(maxlen=REMEMBERED_BATCHES)

    def add(self, node: Node | None, keys: list[UUID]) -> None:
        self._sent.append((node, keys))

    def check(self, old: ShardMap, new: ShardMap) -> None:
        if new != old:
            STALE_MAP.inc(
                sum(any(new.locate(key).node != node for key in keys) for node, keys in self._sent)
            )
        self._sent.clear()
