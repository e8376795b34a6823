"""Caches balances in Redis, with versions. No rule reads them, and the ledger can rebuild them."""

import asyncio
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING
from uuid import UUID

import msgspec

from app.events.errors import SinkError, require_extra
from app.events.settings import CacheSettings
from app.ledger.services import Services

if TYPE_CHECKING:
    from redis.asyncio import Redis

# How long a read waits for Redis before it asks the ledger.
READ_SECONDS = 0.25
WRITE_SECONDS = 5.0

# Redis runs this script atomically, so a late or repeated write can't replace a newer version.
_STORE_IF_NEWER = """
    for i, key in ipairs(KEYS) do
        if tonumber(ARGV[2 * i - 1]) > tonumber(redis.call('HGET', key, 'version') or 0) then
            redis.call('HSET', key, 'version', ARGV[2 * i - 1], 'entry', ARGV[2 * i])
        end
    end
"""


class CacheDownError(Exception):
    pass


class CacheEntry(msgspec.Struct, gc=False):
    version: int
    as_of: datetime
    balances: dict[str, int]
    # The program's pockets are stored too, so that a read needs no database at all.
    pockets: list[str]


class BalanceCache:
    def __init__(self, redis: "Redis", ledger_id: UUID) -> None:
        self._redis = redis
        self._prefix = f"bolso:{ledger_id}:balances:"
        where = redis.connection_pool.connection_kwargs
        self.target = where.get("path") or f"{where.get('host')}:{where.get('port', 6379)}"

    async def find(self, wallet_id: UUID) -> CacheEntry | None:
        """Returns None if the wallet is not cached, or if Redis does not answer."""
        with suppress(CacheDownError, msgspec.DecodeError):
            key = f"{self._prefix}{wallet_id}"
            if stored := await self._call(READ_SECONDS, "HGET", key, "entry"):
                return msgspec.json.decode(stored, type=CacheEntry)
        return None

    async def offer(self, wallet_id: UUID, entry: CacheEntry) -> None:
        with suppress(CacheDownError):
            await self.store({wallet_id: entry}, READ_SECONDS)

    async def store(self, entries: dict[UUID, CacheEntry], seconds: float = WRITE_SECONDS) -> None:
        keys = [f"{self._prefix}{wallet_id}" for wallet_id in entries]
        values = [part for e in entries.values() for part in (e.version, msgspec.json.encode(e))]
        await self._call(seconds, "EVAL", _STORE_IF_NEWER, len(keys), *keys, *values)

    async def _call(self, seconds: float, *command: object) -> bytes | None:
        from redis import RedisError

        try:
            async with asyncio.timeout(seconds):
                answer: bytes | None = await self._redis.execute_command(*command)  # type: ignore[no-untyped-call]
                return answer
        except (RedisError, OSError) as error:
            raise CacheDownError(str(error) or "no answer from Redis") from None


@cache
def balance_cache(services: Services) -> BalanceCache | None:
    if not (url := CacheSettings().redis_url):
        return None
    require_extra("redis", "redis", "BOLSO_REDIS_URL")
    from redis.asyncio import Redis
    from redis.asyncio.retry import Retry
    from redis.backoff import NoBackoff

    try:
        # It retries once, without a wait, in case the connection died while it was idle.
        client = Redis.from_url(url.get_secret_value(), retry=Retry(NoBackoff(), 1))
    except ValueError:
        raise SinkError("BOLSO_REDIS_URL is not of the form redis://HOST:PORT/NUMBER.") from None
    services.cleanup.push_async_callback(client.aclose)
    return BalanceCache(client, services.ledger_id)
