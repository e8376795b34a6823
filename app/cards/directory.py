"""Which wallet a card belongs to. Only a hash of its token is ever stored."""

from uuid import UUID

import msgspec
from cachetools import LRUCache

from app.ledger.directory import DirectoryCall
from app.ledger.functions import SqlFunction
from sharding.batching import Limits
from sharding.router import Router


class CardEntry(msgspec.Struct, gc=False):
    card_ref: UUID
    wallet_id: UUID | None
    # Whether the card was used before it was registered.
    stray: bool


class CardDirectory:
    def __init__(self, router: Router, limits: Limits, cache_size: int) -> None:
        self._find: DirectoryCall[UUID, CardEntry | None] = DirectoryCall(
            router, SqlFunction("find_cards", 1, list[CardEntry | None]), limits
        )
        self._claim: DirectoryCall[CardEntry, CardEntry] = DirectoryCall(
            router, SqlFunction("claim_cards", 1, list[CardEntry]), limits
        )
        # Plain numbers take half the memory of UUIDs, and the garbage collector skips them.
        self._wallets: LRUCache[int, int] = LRUCache(cache_size)

    async def find(self, card_ref: UUID) -> CardEntry | None:
        if wallet := self._wallets.get(card_ref.int):
            return CardEntry(card_ref, UUID(int=wallet), stray=False)
        entry = await self._find(card_ref, card_ref)
        # A card's wallet never changes. A miss can, so it is never kept, nor is a rare stray.
        if entry and entry.wallet_id and not entry.stray and self._wallets.maxsize:
            self._wallets[card_ref.int] = entry.wallet_id.int
        return entry

    async def claim(self, card_ref: UUID, wallet_id: UUID | None) -> CardEntry:
        """Claims a card for a wallet, or for none as a stray. Returns the resulting entry."""
        return await self._claim(card_ref, CardEntry(card_ref, wallet_id, stray=wallet_id is None))
