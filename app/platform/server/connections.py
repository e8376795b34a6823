"""Limits what one connection can hold: the size of its headers, its pipeline and its time.

A request only updates a few counters. Once a second, a sweep over all connections finds those that
have made no progress.
"""

import asyncio
from enum import IntEnum
from typing import Any
from weakref import WeakSet

from uvicorn.protocols.http.httptools_impl import STATUS_LINE
from uvicorn.server import ServerState

from app.platform.answers import Answer
from app.platform.http.gateway import correlation_id_of
from app.platform.http.responses import respond
from app.platform.problems import RefusedError, headers_too_large, timed_out
from app.platform.server.shedding import SheddingHttp
from app.platform.telemetry.traffic import OTHER, traffic

MAX_HEAD_BYTES, MAX_HEADERS = 32 * 1024, 100
MAX_PIPELINED = 32
# Within STALL_SECONDS, a body or an answer must either end or advance by PROGRESS_BYTES.
STALL_SECONDS, PROGRESS_BYTES = 30, 64 * 1024
MAX_QUIET_CONNECTIONS = 4_096
# Many clients read no answer until they have sent their whole body. So up to this much of a refused
# body is read and discarded.
MAX_DISCARDED_BYTES = 128 * 1024 * 1024
# The parser has no limits of its own, so we check ours after each slice of this size.
SLICE_BYTES = 4096
# The seconds between two sweeps. The limits above are counted in sweeps.
TICK = 1.0

_swept = WeakSet[ServerState]()


class WaitingFor(IntEnum):
    """What the server waits for. With too many quiet connections, higher values close first."""

    NOTHING = 0
    NEXT_REQUEST = 1
    READING = 2
    BODY = 3
    HEADERS = 4


class _StopParsingError(Exception):
    pass


class BoundedHttp(SheddingHttp):
    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._requests = self._drains = self._head_bytes = self._body_bytes = 0
        self._in_body = self._ignores_input = False
        self._last_complete_scope = object()
        self._progress: tuple[int, ...] = ()
        self.waiting_for, self.quiet_seconds = WaitingFor.HEADERS, 0
        if self.server_state not in _swept:
            _swept.add(self.server_state)
            self.loop.call_later(TICK, _sweep, self.server_state)

    def data_received(self, data: bytes) -> None:
        if self._ignores_input:
            self._count_discarded(len(data))
        elif len(data) > SLICE_BYTES:
            for first in range(0, len(data), SLICE_BYTES):
                if not self.transport.is_closing():
                    self.data_received(data[first : first + SLICE_BYTES])
        else:
            self._head_bytes += len(data)
            super().data_received(data)
            # A chunked body's trailers count as headers too.
            if self._head_bytes and not self._ignores_input and self._has_too_much_head():
                self._refuse(headers_too_large(MAX_HEAD_BYTES, MAX_HEADERS))

    def on_headers_complete(self) -> None:
        if len(self.headers) > MAX_HEADERS or len(self.pipeline) >= MAX_PIPELINED:
            self._refuse(headers_too_large(MAX_HEAD_BYTES, MAX_HEADERS))
            raise _StopParsingError
        self._requests += 1
        self._head_bytes = self._body_bytes = 0
        self._in_body = True
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if self.cycle.response_complete:
            return self._count_discarded(len(body))
        self._body_bytes += len(body)
        return super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes, self._in_body, self._last_complete_scope = 0, False, self.scope
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            # The sweep closes idle connections, which saves uvicorn's timer for each request.
            self.flow.resume_reading()

    def resume_writing(self) -> None:
        self._drains += 1
        super().resume_writing()

    def send_400_response(self, msg: str) -> None:
        if not self._ignores_input:
            super().send_400_response(msg)

    def tick(self) -> None:
        unsent = self.transport.get_write_buffer_size()
        self.waiting_for = WaitingFor.READING if unsent else self._find_waiting_for()
        received, unsent = self._body_bytes // PROGRESS_BYTES, unsent // PROGRESS_BYTES
        progress = self.waiting_for, self._requests, self._drains, received, unsent
        has_moved = progress != self._progress or self.waiting_for is WaitingFor.NOTHING
        self._progress, self.quiet_seconds = progress, 0 if has_moved else self.quiet_seconds + 1
        is_idle = self.waiting_for is WaitingFor.NEXT_REQUEST
        if self.quiet_seconds >= (self.timeout_keep_alive if is_idle else STALL_SECONDS):
            self.end()

    def end(self) -> None:
        if self.waiting_for is WaitingFor.READING:
            # `close` would wait for the client to read the rest of the answer.
            return self.transport.abort()
        # Only a request that has begun gets a 408. On an unused connection, the client would read
        # the 408 as the answer to its next request.
        if self.waiting_for is WaitingFor.HEADERS:
            is_unanswered = (
                self.scope not in (None, self._last_complete_scope) and not self._ignores_input
            )
        else:
            is_unanswered = self.waiting_for is WaitingFor.BODY and not self.cycle.response_started
        if is_unanswered:
            self._answer(timed_out("The request stalled."))
            if self._in_body:
                self.cycle.disconnected = True
        return self.transport.close()

    def _find_waiting_for(self) -> WaitingFor:
        if self.transport.is_closing() or self.flow.write_paused:
            return WaitingFor.READING
        cycle = self.cycle
        if cycle and not cycle.response_complete:
            is_our_wait = self.flow.read_paused or self.pipeline or cycle.waiting_for_100_continue
            return WaitingFor.BODY if self._in_body and not is_our_wait else WaitingFor.NOTHING
        if self._in_body:
            return WaitingFor.BODY
        has_begun = self._head_bytes or self.scope is not self._last_complete_scope
        return WaitingFor.HEADERS if has_begun else WaitingFor.NEXT_REQUEST

    def _has_too_much_head(self) -> bool:
        return self._head_bytes > MAX_HEAD_BYTES or len(self.headers or ()) > MAX_HEADERS

    def _count_discarded(self, size: int) -> None:
        self._body_bytes += size
        if self._body_bytes > MAX_DISCARDED_BYTES:
            self.transport.close()

    def _refuse(self, refusal: RefusedError) -> None:
        """Stops parsing this connection, and sends the refusal if that is safe."""
        self._ignores_input = True
        if self._in_body:
            self.transport.close()
        elif self.cycle and not self.cycle.response_complete:
            # Earlier requests are still answered. The client then sends the rest on a new
            # connection.
            self.cycle.keep_alive = False
        else:
            self._answer(refusal)
            traffic.request((OTHER, OTHER), None, refusal.problem.status, 0)
            # Closing with bytes unread would reset the connection, and could lose the answer.
            if self.transport.can_write_eof():
                self.transport.write_eof()

    def _answer(self, refusal: RefusedError) -> None:
        headers = {"Connection": "close", "X-Correlation-ID": correlation_id_of(None)}
        response = respond(Answer.refusing(refusal), headers)
        lines = b"".join(b"%s: %s\r\n" % header for header in response.raw_headers)
        self.transport.write(STATUS_LINE[response.status_code] + lines + b"\r\n" + response.body)


def _sweep(server: ServerState) -> None:
    if not server.connections:
        return _swept.remove(server)
    asyncio.get_running_loop().call_later(TICK, _sweep, server)
    connections: list[Any] = list(server.connections)
    for connection in connections:
        connection.tick()
    quiet = [one for one in connections if one.quiet_seconds and not one.transport.is_closing()]
    if len(quiet) > MAX_QUIET_CONNECTIONS:
        quiet.sort(key=lambda one: (one.waiting_for, one.quiet_seconds))
        for connection in quiet[MAX_QUIET_CONNECTIONS:]:
            connection.end()
    return None
