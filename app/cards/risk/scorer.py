"""Asks the issuer's own fraud service about a request, within a deadline."""

import asyncio
from collections.abc import Hashable
from functools import cache
from typing import Any, Literal

import httpx
import msgspec
import structlog
from prometheus_client import Counter

from app.cards.risk.rules import Verdict
from app.cards.risk.settings import ScorerSettings
from app.ledger.services import Services
from app.platform.telemetry.tracing import spans, traceparent_of

MAX_ANSWER_BYTES = 64 * 1024
# The client's pool slows down as it fills, so further requests wait outside it.
CONNECTIONS = 64

FAILURES = Counter("bolso_fraud_check_failures", "Times that the scorer gave no verdict in time.")

log = structlog.get_logger()


class _Answer(msgspec.Struct):
    decision: Literal["approve", "decline"]


class Scorer:
    def __init__(self, settings: ScorerSettings, client: httpx.AsyncClient) -> None:
        self._settings = settings
        self._client = client
        self._connections = asyncio.Semaphore(CONNECTIONS)
        self._asking: dict[Hashable, asyncio.Task[Verdict]] = {}

    async def verdict(
        self, key: Hashable, question: dict[str, Any], traceparent: str | None
    ) -> Verdict:
        """Copies of a request that arrive together have the same key, and share one question."""
        if key not in self._asking:
            self._asking[key] = asyncio.create_task(self._ask(question, traceparent))
            self._asking[key].add_done_callback(lambda _: self._asking.pop(key))
        return await asyncio.shield(self._asking[key])

    async def _ask(self, question: dict[str, Any], traceparent: str | None) -> Verdict:
        seconds = self._settings.fraud_deadline_ms / 1000
        try:
            with spans("fraud check", [traceparent] if traceparent else []) as started:
                headers = {"traceparent": traceparent_of(started[0])} if started else {}
                async with asyncio.timeout(seconds), self._connections:
                    answer = msgspec.json.decode(await self._post(question, headers), type=_Answer)
        except (TimeoutError, httpx.HTTPError, ValueError, RecursionError) as error:
            # Only the kind of error, since its text can hold the URL and a secret in it.
            log.warning(
                "scorer_failed",
                correlation_id=question["correlation_id"],
                error=type(error).__name__,
            )
            FAILURES.inc()
            approve = self._settings.fraud_on_failure == "approve"
            return Verdict.APPROVE_UNSCORED if approve else Verdict.DECLINE_UNSCORED
        return Verdict.APPROVE if answer.decision == "approve" else Verdict.DECLINE

    async def _post(self, question: dict[str, Any], headers: dict[str, str]) -> bytes:
        url, body = str(self._settings.fraud_url), b""
        async with self._client.stream("POST", url, json=question, headers=headers) as response:
            async for chunk in response.raise_for_status().aiter_bytes():
                if len(body := body + chunk) > MAX_ANSWER_BYTES:
                    raise ValueError("the answer is too long")
        return body


@cache
def scorer_of(services: Services) -> Scorer | None:
    settings = ScorerSettings()
    if not settings.fraud_url:
        return None
    token = settings.fraud_token
    headers = {"Authorization": f"Bearer {token.get_secret_value()}"} if token else {}
    limits = httpx.Limits(max_connections=CONNECTIONS, max_keepalive_connections=CONNECTIONS)
    # Plain HTTP is for loopback, and must not leave through a proxy.
    proxies = settings.fraud_url.scheme == "https"
    client = httpx.AsyncClient(headers=headers, limits=limits, timeout=None, trust_env=proxies)
    services.cleanup.push_async_callback(client.aclose)
    return Scorer(settings, client)
