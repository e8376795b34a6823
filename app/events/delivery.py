"""Takes runs of events from the ledger to a sink. The relay and a replay both use it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from operator import attrgetter
from uuid import UUID

import msgspec

from app.events.envelope import wrap
from app.events.sinks.interface import EventGroup, Sink
from app.events.traces import Trace, delivery_spans
from app.ledger.events import Event
from app.ledger.functions import SqlFunction
from app.ledger.services import Services
from app.ledger.standbys import await_standby
from sharding.shard_map import Node

CALL_SECONDS = 30


class EventRange(msgspec.Struct, gc=False):
    """A wallet's events from `first` to `last`. Their times spare a look at other months."""

    wallet_id: UUID
    first: int
    last: int
    since: datetime
    until: datetime
    # How often the sink has refused the first.
    attempts: int = 0
    traced: bool = False

    def after(self, parcel: EventGroup) -> "EventRange | None":
        """What is left to send."""
        if not parcel.taken:
            return self
        first = parcel.events[parcel.taken - 1].sequence + 1
        return None if first > self.last else msgspec.structs.replace(self, first=first, attempts=0)


class _Loaded(msgspec.Struct):
    events: list[Event]
    traces: list[Trace]


_load = SqlFunction("load_events", 2, _Loaded)


class Delivery:
    def __init__(self, services: Services, sink: Sink) -> None:
        self.sink = sink
        self._router = services.router
        self._source = services.ledger_id.urn

    def batches(self, runs: Iterable[EventRange]) -> Iterator[list[EventRange]]:
        """Each is for one node, and fits one delivery, unless it is a single long run."""
        filling: defaultdict[Node | None, list[EventRange]] = defaultdict(list)
        sizes: defaultdict[Node | None, int] = defaultdict(int)
        for run in runs:
            node = self._router.shard_map.locate(run.wallet_id).node
            size = run.last - run.first + 1 if self.sink.wants_every_event else 1
            if sizes[node] and sizes[node] + size > self.sink.batch_size:
                yield filling.pop(node)
                del sizes[node]
            filling[node].append(run)
            sizes[node] += size
        yield from filling.values()

    async def carry(
        self, batch: list[EventRange], number: int = 0
    ) -> list[tuple[EventRange, EventGroup]]:
        """One delivery. `number` is the sink's in the outbox, where the traces are."""
        route = batch[0].wallet_id
        node = self._router.shard_map.locate(route).node
        async with self._router.connection(node, CALL_SECONDS) as connection:
            loaded = await _load(connection, route, number, list(map(self._next_part, batch)))
            # Or a failover could lose an event that a sink has, and give its id to another.
            await await_standby(connection, [route])
        # By the id's number, which hashes faster.
        found: defaultdict[int, list[Event]] = defaultdict(list)
        for event in sorted(loaded.events, key=attrgetter("sequence")):
            found[event.wallet_id.int].append(event)
        carried = [
            (run, EventGroup(events, wrap(events, self._source)))
            for run in batch
            if (events := found.get(run.wallet_id.int))
        ]
        if parcels := [parcel for _, parcel in carried]:
            with delivery_spans(self.sink.name, parcels, loaded.traces):
                await self.sink.deliver(parcels)
        return carried

    def _next_part(self, run: EventRange) -> EventRange:
        if not self.sink.wants_every_event:
            return msgspec.structs.replace(run, first=run.last)
        last = run.first + self.sink.batch_size - 1
        return run if run.last <= last else msgspec.structs.replace(run, last=last)
