"""Limits each tenant (a cardholder or an employer) to a share of this process's CPU time.

A request's cost is known only after it has run. So a tenant may run a few requests at once, and its
next ones wait until enough time has passed to pay for the CPU time that it used.
"""

import asyncio
from math import inf
from time import perf_counter
from uuid import UUID

from cachetools import LRUCache

from app.platform.cpu_time import Meter, current_meter

AT_ONCE, MAX_WAITING, WAIT_SECONDS = 4, 100, 3.0
# A tenant that has been idle may use its share of this many seconds in one burst.
BURST_SECONDS = 2.0
# These estimate what a meter misses: HTTP parsing, the database driver's callbacks and the ledger's
# batches.
UNMETERED_SECONDS, UNMETERED_FACTOR = 0.0003, 1.25
# After an upload, its tenant's next upload waits for a cooldown, but only if a hot route was called
# in the last BUSY_SECONDS.
BUSY_SECONDS, MAX_COOLDOWN_SECONDS = 2.0, 120.0
# A refusal costs CPU time too, so it is delayed. A tenant with many connections waits longer.
REFUSALS_PER_SECOND, MIN_REFUSAL_SECONDS, MAX_REFUSAL_SECONDS = 50, 1.0, 25.0
CACHED_TENANTS = 10_000


class _TenantQuota:
    def __init__(self) -> None:
        self.paid_at = self.refused_until = -inf
        self.running = asyncio.Semaphore(AT_ONCE)
        self.waiting = 0

    async def admit(self) -> None:
        await self.running.acquire()
        try:
            while (owed := self.paid_at - perf_counter()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(owed)
        except asyncio.CancelledError:
            self.running.release()
            raise

    def pay(self, seconds: float) -> None:
        self.paid_at = max(self.paid_at, perf_counter() - BURST_SECONDS) + seconds


class AdmittedRequest:
    """A running request of a tenant. What its task runs through `metered` is charged to it."""

    def __init__(self, quotas: "CpuQuotas", quota: _TenantQuota) -> None:
        self._quotas, self._quota, self._is_released = quotas, quota, False
        self._meter = Meter(UNMETERED_SECONDS)
        current_meter.set(self._meter)

    def release(self) -> None:
        """Charges the work so far, and lets the tenant's next request in.

        It may be called twice: an upload calls it early, and the gateway at the end.
        """
        self._quota.pay(self._take_cost())
        if not self._is_released:
            self._is_released = True
            self._quota.running.release()

    def take_cooldown_seconds(self) -> float:
        """Returns the cooldown that pays for an upload, in place of delaying the other calls."""
        cost = min(self._take_cost(), MAX_COOLDOWN_SECONDS)
        return cost if perf_counter() - self._quotas.last_hot_request_at < BUSY_SECONDS else 0

    def _take_cost(self) -> float:
        used, self._meter.seconds = self._meter.seconds, 0
        return used * UNMETERED_FACTOR / self._quotas.share


class CpuQuotas:
    def __init__(self, share: float) -> None:
        self.share = share
        self.last_hot_request_at = -inf
        self._by_tenant = LRUCache[UUID, _TenantQuota](CACHED_TENANTS)

    async def admit(self, tenant: UUID) -> AdmittedRequest | None:
        """Waits until the tenant may run a request. Returns None if it is too far over quota."""
        quota = self._quota(tenant)
        if quota.waiting >= MAX_WAITING:
            return None
        quota.waiting += 1
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                await quota.admit()
        except TimeoutError:
            return None
        finally:
            quota.waiting -= 1
        return AdmittedRequest(self, quota)

    def delay_refusal(self, tenant: UUID) -> float:
        """Returns the seconds to wait before answering a request that `admit` refused."""
        quota, now = self._quota(tenant), perf_counter()
        delay = min(max(quota.refused_until - now, 0), MAX_REFUSAL_SECONDS)
        quota.refused_until = now + delay + 1 / REFUSALS_PER_SECOND
        return max(delay, MIN_REFUSAL_SECONDS)

    def _quota(self, tenant: UUID) -> _TenantQuota:
        return self._by_tenant.setdefault(tenant, _TenantQuota())
