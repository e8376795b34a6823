"""Sends one signed POST for each event, following the Standard Webhooks specification."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime
from hashlib import sha256

import httpx
from standardwebhooks import Webhook

from app.events.envelope import CONTENT_TYPE, CloudEvent, encode
from app.events.settings import WebhookSettings
from app.events.sinks.interface import EventGroup, Failure

CONNECTIONS = 32
# A wallet's delivery stops after this long, so that a slow consumer's progress is stored too.
MAX_GROUP_SECONDS = 1.0
MAX_ANSWER_BYTES = 64 * 1024
_BUSY = (408, 429, 502, 503, 504)


class WebhookSink:
    kind = "webhook"
    batch_size = 200
    wants_every_event = True

    def __init__(self, settings: WebhookSettings, clients: list[httpx.AsyncClient]) -> None:
        url, secrets = settings.webhook_url, settings.webhook_secret
        assert url
        assert secrets
        self.name = settings.webhook_name
        # The path and query may hold a secret, so only a short hash of them is shown.
        rest = sha256(f"{url.path}?{url.query}".encode()).hexdigest()[:4]
        self.target = f"{url.scheme}://{url.host}:{url.port} (path {rest})"
        self._url = httpx.URL(str(url))
        self._seconds = settings.webhook_timeout_seconds
        self._signers = [Webhook(secret) for secret in secrets.get_secret_value().split()]
        self._idle: asyncio.LifoQueue[httpx.AsyncClient] = asyncio.LifoQueue()
        for client in clients:
            self._idle.put_nowait(client)

    async def deliver(self, groups: list[EventGroup]) -> None:
        await asyncio.gather(*map(self._deliver, groups))

    async def _deliver(self, group: EventGroup) -> None:
        client = await self._idle.get()
        try:
            deadline = time.monotonic() + MAX_GROUP_SECONDS
            for message in group.messages:
                group.failure = await self._post(client, message)
                if group.failure:
                    break
                group.delivered += 1
                if time.monotonic() > deadline:
                    break
        finally:
            self._idle.put_nowait(client)

    async def _post(self, client: httpx.AsyncClient, message: CloudEvent) -> Failure | None:
        body = encode(message)
        request = client.stream(
            "POST", self._url, content=body, headers=self._headers(message, body.decode())
        )
        try:
            async with asyncio.timeout(self._seconds), request as response:
                # The connection can be reused only if the answer is read to its end.
                async for _ in response.aiter_raw():
                    if response.num_bytes_downloaded > MAX_ANSWER_BYTES:
                        break
        except TimeoutError:
            return Failure(f"no answer in {self._seconds:g} s", refused=True)
        except httpx.HTTPError as error:
            # Only the error's type is reported. Its text can hold the URL, with a secret in it.
            return Failure(type(error).__name__, refused=False)
        if response.is_success:
            return None
        return Failure(f"HTTP {response.status_code}", refused=response.status_code not in _BUSY)

    def _headers(self, message: CloudEvent, body: str) -> dict[str, str]:
        now = datetime.now(UTC)
        headers = {
            "content-type": CONTENT_TYPE,
            "webhook-id": message.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(s.sign(message.id, now, body) for s in self._signers),
        }
        if message.traceparent:
            headers["traceparent"] = message.traceparent
        return headers


@asynccontextmanager
async def open_webhook(settings: WebhookSettings) -> AsyncIterator[WebhookSink]:
    """Opens one client for each connection, because httpx's pool slows down as it grows."""
    trust = httpx.create_ssl_context()
    # Plain HTTP is allowed only on loopback, and must not leave the machine through a proxy.
    proxies = str(settings.webhook_url).startswith("https:")
    # Connecting times out first, to tell an unreachable consumer from one that hangs on an event.
    timeout = httpx.Timeout(None, connect=settings.webhook_timeout_seconds / 2)
    async with AsyncExitStack() as stack:
        clients = [
            await stack.enter_async_context(
                httpx.AsyncClient(verify=trust, timeout=timeout, trust_env=proxies)
            )
            for _ in range(CONNECTIONS)
        ]
        yield WebhookSink(settings, clients)
