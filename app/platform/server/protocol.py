"""uvicorn's HTTP protocol, changed to send a short answer's headers and body in one packet."""

import asyncio
from collections import deque
from typing import Any

from app.platform.server.connections import BoundedHttp

# The connections that have something to send. A process has one event loop.
_unflushed: deque["_CoalescingTransport"] = deque()


def _flush_all() -> None:
    try:
        while _unflushed:
            _unflushed.popleft().flush()
    finally:
        # If a write raised, the rest still need a flush. Without this, none would ever be
        # scheduled.
        if _unflushed:
            asyncio.get_running_loop().call_soon(_flush_all)


class _CoalescingTransport:
    """Joins the writes of one loop iteration, since each costs a system call and a wake-up."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._pending: list[bytes] = []
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if not self._pending:
            if not _unflushed:
                self._loop.call_soon(_flush_all)
            _unflushed.append(self)
        self._pending.append(data)

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def write_eof(self) -> None:
        self.flush()
        self._transport.write_eof()

    def flush(self) -> None:
        if self._pending and not self._transport.is_closing():
            self._transport.write(b"".join(self._pending))
        self._pending.clear()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class CoalescingHttp(BoundedHttp):
    def connection_made(self, transport: Any) -> None:
        coalescing: Any = _CoalescingTransport(transport, self.loop)
        super().connection_made(coalescing)
