"""Keeps the balance cache up to date, as a sink like any other."""

from app.events.cache import BalanceCache, CacheDownError, CacheEntry
from app.events.sinks.interface import EventGroup, Failure
from app.ledger.write_path import WritePath


class CacheSink:
    name = "cache"
    kind = "cache"
    batch_size = 500
    wants_every_event = False

    def __init__(self, cache: BalanceCache, ledger: WritePath) -> None:
        self.target = cache.target
        self._cache = cache
        self._ledger = ledger

    async def deliver(self, groups: list[EventGroup]) -> None:
        newest = [group.events[-1] for group in groups]
        pockets = list((await self._ledger.recent_program(newest[0].wallet_id)).pockets)
        entries = {
            event.wallet_id: CacheEntry(event.sequence, event.created_at, event.balances, pockets)
            for event in newest
            # Only an employee's balances are served.
            if event.employer_id not in (None, event.wallet_id)
        }
        try:
            await self._cache.store(entries)
        except CacheDownError as error:
            for group in groups:
                group.failure = Failure(str(error), refused=False)
        else:
            for group in groups:
                group.delivered = len(group.events)
