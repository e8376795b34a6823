"""Which wallet a card belongs to. Only a hash of its token is ever stored.

A card's row is on the node that its hash leads to, and a copy is on its wallet's. So a wallet
needs no node but its own: if the first has stalled, all others are asked for the copy.
"""

import asyncio
from collections import deque
from contextlib import suppress
from functools import cache
from uuid import UUID

import msgspec
import psycopg

from app.ledger.directory import DirectoryCall
from app.ledger.functions import SqlFunction
from app.ledger.services import Services
from sharding.batching import QueueLimits, StalledError, UnavailableError
from sharding.deadline import one_deadline
from sharding.router import Router


class CardEntry(msgspec.Struct, gc=False):
    card_ref: UUID
    wallet_id: UUID | None
    # Whether the card was used before it was registered.
    stray: bool
    # Whether it was claimed as one that waits for activation.
    starts_inactive: bool = False


class CardDirectory:
    def __init__(self, router: Router, limits: QueueLimits, cache_size: int) -> None:
        self._router = router
        self._find: DirectoryCall[UUID, CardEntry | None] = DirectoryCall(
            router, SqlFunction("find_cards", 1, list[CardEntry | None]), limits
        )
        self._claim: DirectoryCall[CardEntry, CardEntry] = DirectoryCall(
            router, SqlFunction("claim_cards", 1, list[CardEntry]), limits
        )
        self._find_copy: DirectoryCall[UUID, CardEntry | None] = DirectoryCall(
            router, SqlFunction("find_card_copies", 1, list[CardEntry | None]), limits
        )
        self._copy: DirectoryCall[CardEntry, None] = DirectoryCall(
            router, SqlFunction("copy_cards", 1, list[None]), limits
        )
        # Plain numbers take half the memory of UUIDs, and the garbage collector skips them.
        self._wallets: dict[int, int] = {}
        # The oldest is forgotten first, which spares each hit the bookkeeping of an LRU.
        self._by_age: deque[int] = deque()
        self._cache_size = cache_size

    def remembered(self, card_ref: UUID) -> UUID | None:
        """The card's wallet, if this process knows it. Such a card was never a stray."""
        wallet = self._wallets.get(card_ref.int)
        return UUID(int=wallet) if wallet else None

    async def find(self, card_ref: UUID) -> CardEntry | None:
        if wallet_id := self.remembered(card_ref):
            return CardEntry(card_ref, wallet_id, stray=False)
        with one_deadline():
            try:
                entry = await self._find(card_ref, card_ref, fail_fast=True)
            except StalledError:
                entry = await self._find_anywhere(card_ref)
        # A card's wallet never changes, so it is cached. A miss or a stray card is not.
        if entry and entry.wallet_id and not entry.stray:
            self.remember(card_ref.int, entry.wallet_id.int)
        return entry

    async def claim(
        self, card_ref: UUID, wallet_id: UUID | None, inactive: bool = False
    ) -> CardEntry:
        """Claims a card for a wallet, or for none as a stray. Returns the resulting entry."""
        entry = await self._claim(
            card_ref, CardEntry(card_ref, wallet_id, wallet_id is None, inactive)
        )
        # A stray gets no copy: only the node of its row can tell a repeat from a new message.
        if wallet_id and entry.wallet_id == wallet_id and not entry.stray:
            await self._copy(wallet_id, entry)
        return entry

    async def _find_anywhere(self, card_ref: UUID) -> CardEntry | None:
        """Asks all nodes for the copy. Only the card's own row can prove that it is unknown."""
        shard_map = self._router.shard_map
        home = shard_map.locate(card_ref).node
        row = asyncio.create_task(self._find(card_ref, card_ref))
        copies = [
            asyncio.create_task(self._copy_near(key, card_ref))
            for node, key in shard_map.a_key_on_each_node.items()
            if node != home
        ]
        pending = {row, *copies}
        try:
            while pending:
                done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
                if row in done and not row.exception():
                    break
                if copy := next(filter(None, (task.result() for task in done - {row})), None):
                    return copy
            return row.result()
        finally:
            for task in pending:
                task.cancel()

    async def _copy_near(self, key: UUID, card_ref: UUID) -> CardEntry | None:
        with suppress(UnavailableError, psycopg.Error):
            return await self._find_copy(key, card_ref)
        return None

    @property
    def has_room(self) -> bool:
        return len(self._wallets) < self._cache_size

    def remember(self, card: int, wallet: int) -> None:
        if card not in self._wallets:
            self._wallets[card] = wallet
            self._by_age.append(card)
            if len(self._by_age) > self._cache_size:
                del self._wallets[self._by_age.popleft()]


@cache
def card_directory(services: Services) -> CardDirectory:
    return CardDirectory(services.router, services.queue_limits, services.settings.card_cache_size)
