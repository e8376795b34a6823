"""Under overload, refuses a request on a hot route as soon as its headers are read.

At three times capacity there are two refusals for each approval, so a refusal must cost about a
tenth of an approval. A refused request gets no task, and its token and body are not read. It is
counted, but not logged.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from app.platform.answers import Answer
from app.platform.http.gateway import correlation_id_of
from app.platform.http.responses import respond
from app.platform.problems import unavailable
from app.platform.telemetry.traffic import traffic

_refusal = unavailable("The service is overloaded.")
_response = respond(Answer.refusing(_refusal), _refusal.headers)
_BEFORE_ID = b"HTTP/1.1 503 Service Unavailable\r\n%sx-correlation-id: " % b"".join(
    b"%s: %s\r\n" % header for header in _response.raw_headers
)
_AFTER_ID = b"\r\n\r\n" + _response.body
# uvicorn throws away the body of a request whose cycle is complete.
_ANSWERED: Any = SimpleNamespace(
    response_started=True, response_complete=True, message_event=asyncio.Event()
)


class Shedding:
    """Says which routes may be refused early, and when. It is `shedding` in the app's state."""

    def __init__(
        self, routes: Iterable[tuple[str, str]], is_overloaded: Callable[[], bool]
    ) -> None:
        self.routes = {path.encode(): (method, path) for method, path in routes}
        self.is_overloaded = is_overloaded


class SheddingHttp(HttpToolsProtocol):
    def on_headers_complete(self) -> None:
        shedding: Shedding = self.app_state["shedding"]
        if not (self.url in shedding.routes and shedding.is_overloaded() and self._is_ordinary()):
            return super().on_headers_complete()
        correlation_id = correlation_id_of(dict(self.headers).get(b"x-correlation-id"))
        self.transport.write(_BEFORE_ID + correlation_id.encode() + _AFTER_ID)
        self.cycle = _ANSWERED
        self.on_response_complete()
        traffic.request(shedding.routes[self.url], None, 503, 0)

    def _is_ordinary(self) -> bool:
        """An unusual request takes the normal path, where its node's queue may still refuse it."""
        return (
            self.parser.get_method() == b"POST"
            and (self.cycle is None or self.cycle.response_complete)
            and not (self.expect_100_continue or self.flow.write_paused)
            and self.parser.get_http_version() == "1.1"
            and self.parser.should_keep_alive()
            and time.monotonic() < self.deadline
        )
