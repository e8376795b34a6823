"""Fills a new API process's card cache, which on a large ledger would take hours to warm up."""

import asyncio
import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import psycopg
import structlog
from sqlalchemy import text
from sqlalchemy.exc import SQLAlchemyError

from app.cards.registry.directory import card_directory
from app.ledger.services import Services
from app.ledger.sweep import IdRange, Sweep
from sharding.cancelling import cancel_and_wait

CARDS_PER_STEP = 5_000
REST_SECONDS = 0.02

# As bytes, since a row and two UUIDs for each would hold up purchases ten times as long.
_CARDS = text("""
    SELECT string_agg(uuid_send(card_ref) || uuid_send(wallet_id), '') FROM card_directory
    WHERE card_ref BETWEEN :low AND :high AND NOT stray
""")

log = structlog.get_logger()


@asynccontextmanager
async def preloading_cards(services: Services) -> AsyncIterator[None]:
    """Runs in the background. A card that is not loaded yet is looked up when it is used."""
    task = asyncio.create_task(_preload(services))
    try:
        yield
    finally:
        await cancel_and_wait([task])


async def _preload(services: Services) -> None:
    sweep, cards, goes_on, count = Sweep(CARDS_PER_STEP), card_directory(services), True, 0
    try:
        while goes_on and cards.has_room:
            low, high = sweep.next_step(IdRange())
            [(packed,)] = await services.database.run(_CARDS.bindparams(low=low, high=high))
            pairs = list(struct.iter_unpack("16s16s", packed or b""))
            for card, wallet in pairs:
                cards.remember(int.from_bytes(card), int.from_bytes(wallet))
            count, goes_on = count + len(pairs), sweep.advance(IdRange(), len(pairs))
            await asyncio.sleep(REST_SECONDS)
    except (psycopg.Error, SQLAlchemyError) as error:
        log.warning("cards_preloaded", count=count, error=type(error).__name__)
    else:
        log.info("cards_preloaded", count=count)
