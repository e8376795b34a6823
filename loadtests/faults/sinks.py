"""The far end of the relay. Each sink gives the worker's settings, and notes what arrives."""

import base64
import secrets
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import msgspec

from loadtests.faults.history import Delivery, Journal
from sharding.local.ports import HOST

TOPIC = "bolso.events"

Settings = dict[str, str]


class _Data(msgspec.Struct):
    hash: str


class _CloudEvent(msgspec.Struct):
    id: str
    data: _Data


def _as_delivery(body: bytes) -> Delivery:
    event = msgspec.json.decode(body, type=_CloudEvent)
    return Delivery(event.id, event.data.hash)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_: object) -> None:
        """A relay that is killed cuts its connections."""


@contextmanager
def webhook(journal: Journal[Delivery]) -> Iterator[Settings]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            journal.add(_as_delivery(self.rfile.read(int(self.headers["content-length"]))))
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


@contextmanager
def kafka(journal: Journal[Delivery]) -> Iterator[Settings]:
    from confluent_kafka import Consumer

    from loadtests.harness.kafka import built_in_brokers, end_offsets

    def consume() -> None:
        quiet_polls = 0
        while quiet_polls < 20:
            records = consumer.consume(500, timeout=0.1)
            quiet_polls = quiet_polls + 1 if over.is_set() and not records else 0
            for record in records:
                if not record.error():
                    journal.add(_as_delivery(record.value() or b""))

    with built_in_brokers() as (brokers, _):
        options, over = {"bootstrap.servers": brokers}, Event()
        # These brokers keep only a few megabytes, so the consumer must not dawdle.
        eager = {"group.id": "faults", "fetch.wait.max.ms": 50, "auto.offset.reset": "earliest"}
        with closing(Consumer(options | eager)) as consumer:
            consumer.assign(end_offsets(options, TOPIC))
            (reader := Thread(target=consume)).start()
            try:
                yield {"BOLSO_KAFKA_BROKERS": brokers, "BOLSO_KAFKA_TOPIC": TOPIC}
            finally:
                over.set()
                reader.join()


SINKS: dict[str, Callable[[Journal[Delivery]], AbstractContextManager[Settings]]] = {
    "webhook": webhook,
    "kafka": kafka,
}
