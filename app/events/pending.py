"""Finds the wallets that have events waiting for a sink. Nodes that are down are skipped."""

import asyncio
from contextlib import suppress
from operator import attrgetter
from uuid import UUID

import psycopg

from app.events.delivery import CALL_SECONDS, EventRange
from app.ledger.functions import SqlFunction
from sharding.router import Router, means_node_is_down
from sharding.shard_map import Node

_everywhere = SqlFunction("find_pending", 1, list[EventRange])
_on_one_node = SqlFunction("find_pending_here", 1, list[EventRange])


async def find_pending(
    router: Router, sink: int, low: UUID, high: UUID, most: int
) -> list[EventRange]:
    """Returns a range of events for each of the first `most` wallets from `low` to `high`."""
    bounds = {"sink": sink, "low": low, "high": high, "most": most}
    silent, keys = router.liveness.silent, router.shard_map.a_key_on_each_node
    if not silent:
        try:
            async with router.connection(None, CALL_SECONDS) as connection:
                return await _everywhere(connection, low, bounds)
        except psycopg.Error as error:
            if means_node_is_down(error) and not silent:
                await asyncio.wait(map(router.liveness.check, router.shard_map.nodes))
            if not silent:
                raise

    ranges: list[EventRange] = []

    async def look_on(node: Node | None) -> None:
        with suppress(psycopg.OperationalError):
            async with router.connection(node, CALL_SECONDS) as connection:
                ranges.extend(await _on_one_node(connection, keys[node], bounds))

    await asyncio.gather(*map(look_on, keys))
    # A shard that is moving can be found on both nodes, so duplicates are dropped.
    return sorted(
        {event_range.wallet_id: event_range for event_range in ranges}.values(),
        key=attrgetter("wallet_id"),
    )[:most]
