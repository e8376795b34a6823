"""Caches balances in Redis, with versions. No rule reads them, and the ledger can rebuild them."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any
from uuid import UUID

import msgspec
import structlog

from app.events.errors import SinkError, require_extra
from app.events.settings import CacheSettings
from app.ledger.services import Services
from sharding.cancelling import cancel_and_wait

if TYPE_CHECKING:
    from redis.asyncio import RedisCluster

# How long a read waits for Redis before it asks the ledger.
READ_SECONDS = 0.25
WRITE_SECONDS = 5.0
# A node that is silent for this long has failed. A cluster's client then looks for its successor.
SOCKET_SECONDS = 1.5
WARN_EVERY_SECONDS = 60

# Redis runs this script atomically, so a late or repeated write can't replace a newer version.
# It takes one key, since Redis Cluster refuses a command whose keys are in different slots.
_STORE_IF_NEWER = """
    if tonumber(ARGV[1]) > tonumber(redis.call('HGET', KEYS[1], 'version') or 0) then
        redis.call('HSET', KEYS[1], 'version', ARGV[1], 'entry', ARGV[2])
    end
"""

Command = tuple[str | int | bytes, ...]

log = structlog.get_logger()


class CacheEntry(msgspec.Struct, gc=False):
    version: int
    as_of: datetime
    balances: dict[str, int]
    # The program's pockets are stored too, so that a read needs no database at all.
    pocket_names: dict[str, str]


class BalanceCache:
    """Talks to one Redis server, or to its whole cluster once that server redirects a key."""

    def __init__(self, url: str, ledger_id: UUID) -> None:
        from redis.asyncio import Redis

        self._url = url
        self._prefix = f"bolso:{ledger_id}:balances:"
        self._server = Redis.from_url(url, **_client_options())
        self._cluster: RedisCluster | None = None
        self._calls: set[asyncio.Task[Any]] = set()
        self._next_warning_at = 0.0
        where = self._server.connection_pool.connection_kwargs
        self.target = where.get("path") or f"{where.get('host')}:{where.get('port', 6379)}"

    async def find(self, wallet_id: UUID) -> CacheEntry | None:
        """Returns None if the wallet is not cached, or if Redis does not answer."""
        key = self._key(wallet_id)
        stored = (await self._call(READ_SECONDS, {key: ("HGET", key, "entry")}))[key]
        if isinstance(stored, Exception) and time.monotonic() > self._next_warning_at:
            self._next_warning_at = time.monotonic() + WARN_EVERY_SECONDS
            log.warning("cache_unavailable", target=self.target, reason=_reason(stored))
        if isinstance(stored, bytes):
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(stored, type=CacheEntry)
        return None

    async def offer(self, wallet_id: UUID, entry: CacheEntry) -> None:
        await self.store({wallet_id: entry}, READ_SECONDS)

    async def store(
        self, entries: dict[UUID, CacheEntry], seconds: float = WRITE_SECONDS
    ) -> dict[UUID, str]:
        """Returns why, for each wallet that was not stored."""
        commands: dict[str, Command] = {
            key: ("EVAL", _STORE_IF_NEWER, 1, key, entry.version, msgspec.json.encode(entry))
            for key, entry in zip(map(self._key, entries), entries.values(), strict=True)
        }
        answers = await self._call(seconds, commands)
        return {
            wallet_id: _reason(answer)
            for wallet_id, key in zip(entries, commands, strict=True)
            if isinstance(answer := answers[key], Exception)
        }

    async def close(self) -> None:
        await cancel_and_wait(self._calls)
        await self._server.aclose()
        if self._cluster:
            await self._cluster.aclose()

    def _key(self, wallet_id: UUID) -> str:
        return f"{self._prefix}{wallet_id}"

    async def _call(self, seconds: float, commands: dict[str, Command]) -> dict[str, object]:
        """Takes a command for each key, and returns its answer or its error."""
        call = asyncio.create_task(self._run(commands))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        if (await asyncio.wait([call], timeout=seconds))[0]:
            return call.result()
        # A cluster's call goes on without us, or its client might never learn where the slots are.
        if not self._cluster:
            call.cancel()
        return dict.fromkeys(commands, TimeoutError())

    async def _run(self, commands: dict[str, Command]) -> dict[str, object]:
        from redis.asyncio import RedisCluster
        from redis.exceptions import AskError, RedisClusterException, RedisError

        errors = RedisError, RedisClusterException, OSError
        answers: dict[str, object] = {}

        async def execute(pipeline: Any, keys: list[str]) -> None:
            for key in keys:
                pipeline.execute_command(*commands[key])
            try:
                answers.update(zip(keys, await pipeline.execute(raise_on_error=False), strict=True))
            except errors as error:
                answers.update(dict.fromkeys(keys, error))

        if not self._cluster:
            await execute(self._server.pipeline(transaction=False), list(commands))
            # MOVED is a kind of AskError.
            if not any(isinstance(answer, AskError) for answer in answers.values()):
                return answers
        try:
            cluster = self._cluster = self._cluster or RedisCluster.from_url(
                self._url, require_full_coverage=False, **_client_options()
            )
            await cluster.initialize()
        except errors as error:
            return dict.fromkeys(commands, error)
        # Each node gets its own pipeline, because a node that is down fails a whole pipeline.
        by_node = defaultdict(list)
        for key in commands:
            nodes = cluster.nodes_manager.slots_cache.get(cluster.keyslot(key))
            by_node[nodes[0].name if nodes else None].append(key)
        await asyncio.gather(*(execute(cluster.pipeline(), keys) for keys in by_node.values()))
        return answers


def _reason(error: Exception) -> str:
    return str(error) or "no answer from Redis"


def _client_options() -> dict[str, Any]:
    from redis.asyncio.retry import Retry
    from redis.backoff import NoBackoff

    return {
        # It retries once, without a wait, in case the connection died while it was idle.
        "retry": Retry(NoBackoff(), 1),
        "socket_timeout": SOCKET_SECONDS,
        "socket_connect_timeout": SOCKET_SECONDS,
    }


@cache
def balance_cache(services: Services) -> BalanceCache | None:
    if not (url := CacheSettings().redis_url):
        return None
    require_extra("redis", "redis", "BOLSO_REDIS_URL")
    try:
        balances = BalanceCache(url.get_secret_value(), services.ledger_id)
    except ValueError:
        raise SinkError("BOLSO_REDIS_URL is not of the form redis://HOST:PORT/NUMBER.") from None
    services.cleanup.push_async_callback(balances.close)
    return balances
