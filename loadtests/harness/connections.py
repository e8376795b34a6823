"""An HTTP client for one server, which spends far less on a request than the server does."""

import asyncio
from collections.abc import Callable
from typing import Any

from httptools import HttpResponseParser

# Takes the status and the body, or None if the connection was lost.
Listener = Callable[[int | None, bytes], object]


class Link(asyncio.Protocol):
    def __init__(self, links: "Links") -> None:
        self._links = links
        self._parser = HttpResponseParser(self)
        self._body = b""

    def send(self, request: bytes, listener: Listener) -> None:
        self._links.busy[self] = listener
        self._body = b""
        self._transport.write(request)

    def hang_up(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        listener = self._links.busy.pop(self)
        self._links.idle[self] = None
        listener(self._parser.get_status_code(), self._body)

    def connection_lost(self, _: Exception | None) -> None:
        self._links.idle.pop(self, None)
        if listener := self._links.busy.pop(self, None):
            listener(None, b"")


class Links:
    """Keeps its connections open, and uses the one that was used last."""

    def __init__(self, host: str, port: int) -> None:
        self._address = host, port
        self.idle: dict[Link, None] = {}
        self.busy: dict[Link, Listener] = {}

    async def connect(self) -> Link:
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(lambda: Link(self), *self._address))[1]

    async def exchange(self, request: bytes) -> tuple[int, bytes]:
        answer: asyncio.Future[tuple[int | None, bytes]] = asyncio.Future()
        link = self.idle.popitem()[0] if self.idle else await self.connect()
        link.send(request, lambda *reply: None if answer.done() else answer.set_result(reply))
        try:
            status, body = await answer
        except asyncio.CancelledError:
            link.hang_up()
            raise
        if status is None:
            raise ConnectionResetError
        return status, body

    def close(self) -> None:
        for link in (*self.idle, *self.busy):
            link.hang_up()
