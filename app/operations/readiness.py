"""Which nodes can take a write for their wallets, by the route that a purchase would take."""

import asyncio
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily

from sharding.router import Router
from sharding.shard_map import Node, name_of

# A readiness probe usually times out after a second. With a longer wait here, one frozen node
# would fail the probe of every process.
WAIT_SECONDS = 0.25


class NodeChecks:
    def __init__(self, router: Router) -> None:
        self._router = router

    async def answering(self) -> dict[Node | None, bool]:
        """Once any node has answered, a slow node keeps the result of its last check."""
        checks = map(self._router.liveness.check, self._router.shard_map.a_key_on_each_node)
        done, slow = await asyncio.wait(checks, timeout=WAIT_SECONDS)
        while slow and not any(check.result() for check in done):
            done, slow = await asyncio.wait(slow, return_when=asyncio.FIRST_COMPLETED)
        return self._last_answers()

    def obstacles(self) -> list[str]:
        """The reason for each node that answers but can't take a write."""
        answers, known = self._last_answers(), self._router.obstacles
        return [reason for node in answers if answers[node] and (reason := known.get(node))]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        up = GaugeMetricFamily("bolso_node_up", "Whether it answers this server.", labels=["node"])
        for node, answered in self._last_answers().items():
            up.add_metric([name_of(node)], answered)
        yield up

    def _last_answers(self) -> dict[Node | None, bool]:
        writable, nodes = self._router.liveness.writable, self._router.shard_map.a_key_on_each_node
        return {node: writable.get(node, False) for node in nodes}
