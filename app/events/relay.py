"""Brings one sink the events that the outbox holds for it.

    find the wallets that have some -> load their events -> deliver -> settle the outbox

Progress is only ever the outbox's own rows, which move and split with their shard. A crash
between the last two steps repeats events. Nothing can skip one.
"""

import asyncio
import time
from collections import deque
from contextlib import suppress
from uuid import UUID, uuid4

import msgspec
import psycopg
import structlog
from prometheus_client import Counter, Histogram
from sqlalchemy.exc import SQLAlchemyError

from app.events import subscriptions
from app.events.backoff import (
    LONGEST_EVENT_WAIT_SECONDS,
    LONGEST_OUTAGE_WAIT_SECONDS,
    Backoff,
    back_off,
)
from app.events.delivery import CALL_SECONDS, Delivery, EventRange
from app.events.pending import find_pending
from app.events.sinks.interface import EventGroup
from app.ledger.functions import SqlFunction
from app.ledger.services import Services
from app.ledger.sweep import IdRange, Sweep
from sharding.batching import UnavailableError

LOOK_EVERY_SECONDS = 0.2
WALLETS_PER_LOOK = 2_500
BATCHES_AT_ONCE = 4
# A long run gives way to other wallets after this.
TURN_SECONDS = 3.0
SETTLE_TRIES = 3
STOP_SECONDS = 5.0

DELIVERED = Counter("bolso_relay_delivered", "Events that a sink took.", ["sink"])
FAILED = Counter("bolso_relay_failures", "Tries at an event that a sink did not take.", ["sink"])
PARKED = Counter("bolso_relay_parked", "Events that were parked.", ["sink"])
DELAY = Histogram(
    "bolso_relay_delay_seconds",
    "The age of each delivery's oldest event, when the sink had taken it.",
    ["sink"],
    buckets=(0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600, 3600),
)

log = structlog.get_logger()


class _Receipt(msgspec.Struct, omit_defaults=True, gc=False):
    wallet_id: UUID
    taken: int
    refusal: str | None = None
    attempts: int | None = None
    wait_seconds: float | None = None


_settle = SqlFunction("settle_outbox", 2, type(None))


class Relay:
    def __init__(self, services: Services, delivery: Delivery, number: int, attempts: int) -> None:
        self._services = services
        self._delivery = delivery
        self._name = delivery.sink.name
        self._number = number
        self._max_attempts = attempts
        self._id = uuid4()
        self._share: IdRange | None = None
        self._sweep = Sweep(WALLETS_PER_LOOK)
        self._health = Backoff()
        self._queued: deque[list[EventRange]] = deque()
        self._in_flight: dict[asyncio.Task[None], list[EventRange]] = {}
        self._look_at = self._resume_at = 0.0
        self._setbacks = 0
        self._trouble: str | None = None
        for metric in (DELIVERED, FAILED, PARKED):
            metric.labels(self._name)

    async def claim_share(self, services: Services) -> bool:
        sink = self._number, self._delivery.sink.target
        share = await subscriptions.report_in(services.database, *sink, self._id, self._trouble)
        if share != self._share:
            self._share = share
            self._queued.clear()
            if not share:
                log.warning("sink_removed_or_moved", sink=self._name)
        return False

    async def relay_events(self, _: Services) -> bool:
        """Takes one step, and returns whether there is another to take at once."""
        now = time.monotonic()
        if not self._share or now < self._resume_at:
            return False
        if len(self._in_flight) >= (1 if self._health.outage else BATCHES_AT_ONCE):
            await asyncio.wait(self._in_flight, timeout=1, return_when=asyncio.FIRST_COMPLETED)
        elif self._queued:
            batch = self._queued.popleft()
            task = asyncio.create_task(self._send(batch))
            self._in_flight[task] = batch
            task.add_done_callback(self._in_flight.pop)
        elif now < self._look_at:
            return False
        else:
            try:
                await self._look(self._share)
            except psycopg.Error as error:
                self._set_back(_first_line(error))
        return True

    async def stop(self) -> None:
        if self._in_flight:
            _, late = await asyncio.wait(self._in_flight, timeout=STOP_SECONDS)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)
        with suppress(psycopg.Error, SQLAlchemyError):
            await subscriptions.leave(self._services.database, self._id)

    async def _look(self, share: IdRange) -> None:
        # Taken before the query, whose answer may be older than a delivery that ends meanwhile.
        busy = {run.wallet_id for batch in self._in_flight.values() for run in batch}
        (low, high), most = self._sweep.next_step(share), 2 * WALLETS_PER_LOOK
        started = time.monotonic()
        runs = await find_pending(self._services.router, self._number, low, high, most)
        stopped_at = runs[-1].wallet_id if len(runs) == most else None
        if not self._sweep.advance(share, len(runs), stopped_at):
            # A look that is slow, as past many parked events, must not take the database over.
            self._look_at = started + max(LOOK_EVERY_SECONDS, 3 * (time.monotonic() - started))
        self._queued.extend(self._delivery.batches(r for r in runs if r.wallet_id not in busy))
        if not self._health.outage and not runs:
            self._recover()

    async def _send(self, batch: list[EventRange]) -> None:
        """Keeps in `batch` the runs that it still works on."""
        deadline = time.monotonic() + TURN_SECONDS
        try:
            while batch and time.monotonic() < deadline:
                carried = await self._delivery.carry(batch, self._number)
                parcels = [parcel for _, parcel in carried]
                self._count(parcels)
                if outage := self._health.judge(parcels):
                    return self._set_back(outage.reason)
                if carried:
                    await self._settle([self._receipt(run, parcel) for run, parcel in carried])
                self._recover()
                batch[:] = filter(None, (r.after(p) for r, p in carried if not p.failure))
        except (psycopg.Error, UnavailableError) as error:
            # The next look leaves a silent node out, and the others need not wait for it.
            if not await self._is_on_a_silent_node(batch[0].wallet_id):
                self._set_back(_first_line(error))
        except Exception as error:
            log.exception("delivery_failed", sink=self._name)
            self._set_back(type(error).__name__)

    async def _is_on_a_silent_node(self, wallet_id: UUID) -> bool:
        router = self._services.router
        node = router.shard_map.locate(wallet_id).node
        if node not in router.liveness.silent:
            await asyncio.wait([router.liveness.check(node)])
        return node in router.liveness.silent

    def _receipt(self, run: EventRange, parcel: EventGroup) -> _Receipt:
        taken = parcel.events[parcel.taken - 1].sequence if parcel.taken else run.first - 1
        if not parcel.failure:
            return _Receipt(run.wallet_id, taken)
        attempts = 1 if parcel.taken else run.attempts + 1
        receipt = _Receipt(run.wallet_id, taken, parcel.failure.reason, attempts)
        # What was only out of reach may be the start of an outage, so it gets one more try.
        if parcel.failure.passing or attempts < self._max_attempts + (not parcel.failure.refused):
            receipt.wait_seconds = back_off(attempts, LONGEST_EVENT_WAIT_SECONDS)
        else:
            PARKED.labels(self._name).inc()
            event = parcel.messages[parcel.taken].id
            log.error("event_parked", sink=self._name, id=event, reason=receipt.refusal)
        return receipt

    async def _settle(self, receipts: list[_Receipt]) -> None:
        """Tries again through a shard's cutover, since giving up means sending again."""
        router, route = self._services.router, receipts[0].wallet_id
        for tries_left in reversed(range(SETTLE_TRIES)):
            try:
                node = router.shard_map.locate(route).node
                async with router.connection(node, CALL_SECONDS) as connection:
                    return await _settle(connection, route, self._number, receipts)
            except psycopg.Error:
                if not tries_left:
                    raise
                await asyncio.sleep(LOOK_EVERY_SECONDS)

    def _count(self, parcels: list[EventGroup]) -> None:
        DELIVERED.labels(self._name).inc(sum(parcel.taken for parcel in parcels))
        FAILED.labels(self._name).inc(sum(parcel.failure is not None for parcel in parcels))
        if times := [parcel.events[0].created_at for parcel in parcels if parcel.taken]:
            DELAY.labels(self._name).observe(time.time() - min(times).timestamp())

    def _set_back(self, trouble: str) -> None:
        if not self._trouble:
            log.warning("relay_waiting", sink=self._name, reason=trouble)
        self._trouble = trouble
        # Batches that fail together count once.
        if (now := time.monotonic()) >= self._resume_at:
            self._setbacks += 1
            self._resume_at = now + back_off(self._setbacks, LONGEST_OUTAGE_WAIT_SECONDS)

    def _recover(self) -> None:
        if self._trouble:
            log.info("relay_resumed", sink=self._name)
        self._trouble, self._setbacks = None, 0


def _first_line(error: Exception) -> str:
    return "database: " + str(error).partition("\n")[0]
