"""The relay's jobs in `bolso worker`."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from sqlalchemy import func, select

from app.events import subscriptions
from app.events.delivery import CALL_SECONDS, Delivery
from app.events.relay import Relay
from app.events.settings import RelaySettings
from app.events.sinks.configured import open_sinks
from app.ledger.services import Services
from app.ledger.sweep import IdRange, Sweep

DISCARD_ROWS = 50_000

Jobs = dict[Callable[[Services], Awaitable[bool]], float]


@asynccontextmanager
async def relay_jobs(services: Services) -> AsyncIterator[Jobs]:
    """Registers this worker's sinks before any job runs, so none of their events is discarded."""
    attempts, sweep = RelaySettings().event_attempts, Sweep(DISCARD_ROWS)

    async def discard_unwanted(services: Services) -> bool:
        discard = func.discard_unwanted(*sweep.next_step(IdRange()))
        [(rows,)] = await services.database.run(select(discard), CALL_SECONDS)
        return sweep.advance(IdRange(), rows)

    async with open_sinks(services) as sinks:
        numbers = await subscriptions.register(services.database, sinks) if sinks else []
        relays = [
            Relay(services, Delivery(services, sink), number, attempts)
            for sink, number in zip(sinks, numbers, strict=True)
        ]
        jobs: Jobs = {discard_unwanted: 3}
        for relay in relays:
            jobs |= {relay.claim_wallets: 1, relay.relay_events: 0.04}
        try:
            yield jobs
        finally:
            await asyncio.gather(*(relay.stop() for relay in relays))
