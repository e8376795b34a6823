"""A webhook receiver on loopback, for a worker's relay."""

import base64
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from sharding.local.ports import HOST


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_: object) -> None:
        """Prints nothing, since a relay that is killed cuts its connections."""


@contextmanager
def webhook_sink(on_event: Callable[[bytes], object] = lambda _: None) -> Iterator[dict[str, str]]:
    """Accepts every event. Yields the settings that make a worker deliver to it."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            on_event(self.rfile.read(int(self.headers["content-length"])))
            self.send_response_only(204)
            self.end_headers()

    with _Server((HOST, 0), Handler) as server:
        Thread(target=server.serve_forever).start()
        try:
            yield {
                "BOLSO_WEBHOOK_URL": f"http://{HOST}:{server.server_port}/",
                "BOLSO_WEBHOOK_SECRET": base64.b64encode(secrets.token_bytes(24)).decode(),
            }
        finally:
            server.shutdown()
