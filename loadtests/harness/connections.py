"""The HTTP connections that carry load. They spend far less on a request than the server does."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import msgspec
from httptools import HttpResponseParser
from pydantic import HttpUrl

# Takes the status and the body. The status is None if the connection failed.
OnReply = Callable[[int | None, bytes], object]


def format_request(target: str, token: str, correlation_id: str, fields: object) -> bytes:
    """`target` is the method and the path, as in `GET /v1/program`."""
    body = b"" if fields is None else msgspec.json.encode(fields)
    return (
        f"{target} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
        f"X-Correlation-ID: {correlation_id}\r\nContent-Length: {len(body)}\r\n\r\n"
    ).encode() + body


class _Connection(asyncio.Protocol):
    def __init__(self, pool: "ConnectionPool") -> None:
        self._pool = pool
        self._parser = HttpResponseParser(self)

    def send(self, request: bytes, on_reply: OnReply) -> None:
        self._pool.busy[self], self._body = on_reply, b""
        self.transport.write(request)

    def connection_made(self, transport: Any) -> None:
        self.transport: asyncio.Transport = transport

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        self._pool.idle[self] = None
        self._pool.busy.pop(self)(self._parser.get_status_code(), self._body)

    def connection_lost(self, _: Exception | None) -> None:
        self._pool.idle.pop(self, None)
        if on_reply := self._pool.busy.pop(self, None):
            on_reply(None, b"closed by the API")


class ConnectionPool:
    """Keeps its connections to one API open, and opens another when none is idle."""

    def __init__(self, api: HttpUrl) -> None:
        self._address = (api.host or "").strip("[]"), api.port or 80
        self._connecting: set[asyncio.Task[None]] = set()
        self._in_turn = False
        self.idle: OrderedDict[_Connection, None] = OrderedDict()
        self.busy: dict[_Connection, OnReply] = {}

    @property
    def in_flight(self) -> int:
        return len(self.busy) + len(self._connecting)

    async def open(self, count: int) -> None:
        """These are used in turn, so that none idles until the API closes it."""
        self._in_turn = count > 0
        for _ in range(count):
            self.idle[await self._connect()] = None

    def submit(self, request: bytes, on_reply: OnReply) -> None:
        """Costs less than `exchange`, since an idle connection needs no task."""
        if connection := self._take_idle():
            return connection.send(request, on_reply)

        async def connect_and_send() -> None:
            try:
                (await self._connect()).send(request, on_reply)
            except OSError as error:
                on_reply(None, str(error).encode())

        self._connecting.add(task := asyncio.create_task(connect_and_send()))
        task.add_done_callback(self._connecting.remove)

    async def exchange(self, request: bytes, seconds: float) -> tuple[int, bytes]:
        """Raises TimeoutError after that many seconds, or OSError if the connection fails."""
        reply: asyncio.Future[tuple[int | None, bytes]] = asyncio.Future()
        async with asyncio.timeout(seconds):
            connection = self._take_idle() or await self._connect()
            connection.send(request, lambda *got: None if reply.done() else reply.set_result(got))
            try:
                status, body = await reply
            except asyncio.CancelledError:
                connection.transport.abort()
                raise
        if status is None:
            raise ConnectionResetError
        return status, body

    def close(self, only_busy: bool = False) -> int:
        """Returns how many connections it closed."""
        connections = [*self.busy, *(() if only_busy else self.idle)]
        for connection in connections:
            connection.transport.abort()
        return len(connections)

    def _take_idle(self) -> _Connection | None:
        return self.idle.popitem(last=not self._in_turn)[0] if self.idle else None

    async def _connect(self) -> _Connection:
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(lambda: _Connection(self), *self._address))[1]
