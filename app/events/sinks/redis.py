"""Keeps the balance cache up to date, as a sink like any other."""

from app.events.cache import BalanceCache, CacheEntry
from app.events.pause import Pause
from app.events.sinks.interface import EventGroup, Failure, Retries
from app.ledger.write_path import WritePath


class CacheSink:
    name = "cache"
    kind = "cache"
    batch_size = 500
    wants_every_event = False
    retries = Retries()

    def __init__(self, cache: BalanceCache, ledger: WritePath) -> None:
        self.target = cache.target
        self.pause = Pause()
        self._cache = cache
        self._ledger = ledger

    async def deliver(self, groups: list[EventGroup]) -> None:
        newest = [group.events[-1] for group in groups]
        names = (await self._ledger.recent_program(newest[0].wallet_id)).pocket_names
        entries = {
            event.wallet_id: CacheEntry(event.sequence, event.created_at, event.balances, names)
            for event in newest
            # Only an employee's balances are served.
            if event.employer_id not in (None, event.wallet_id)
        }
        errors = await self._cache.store(entries)
        for group in groups:
            if reason := errors.get(group.events[0].wallet_id):
                group.failure = Failure(reason, refused=False, transient=True)
            else:
                group.delivered = len(group.events)
