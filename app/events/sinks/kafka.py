"""Produces one Kafka record for each event, keyed by wallet."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from app.events.envelope import CONTENT_TYPE, encode
from app.events.errors import SinkError
from app.events.settings import KafkaSettings
from app.events.sinks.interface import EventGroup, Failure

ANSWER_SECONDS = 10
POLL_SECONDS = 0.005

_REFUSALS = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.INVALID_RECORD)
_HEADERS: list[tuple[str, str | bytes | None]] = [("content-type", CONTENT_TYPE.encode())]
# If one record failed alone, the wallet's next record would overtake it. So records never time out,
# any failure stops the producer, and a new producer starts again from the outbox.
_IN_ORDER = {
    "enable.idempotence": True,
    "enable.gapless.guarantee": True,
    "acks": "all",
    "message.timeout.ms": 0,
    # This is the Java client's partitioner, so other producers put a wallet on the same partition.
    "partitioner": "murmur2_random",
}


def connection_options(settings: KafkaSettings) -> dict[str, Any]:
    """Returns the options to reach the brokers, for any librdkafka client."""
    tls = settings.kafka_tls
    if tls is None:
        tls = bool(settings.kafka_ca_file or settings.kafka_key_file or not settings.on_loopback)
    password = settings.kafka_password
    options = {
        "bootstrap.servers": settings.kafka_brokers,
        "client.id": "bolso",
        "security.protocol": ("sasl_" if password else "") + ("ssl" if tls else "plaintext"),
        "ssl.ca.location": settings.kafka_ca_file,
        "ssl.certificate.location": settings.kafka_certificate_file,
        "ssl.key.location": settings.kafka_key_file,
        "sasl.mechanism": password and settings.kafka_sasl_mechanism,
        "sasl.username": settings.kafka_username,
        "sasl.password": password and password.get_secret_value(),
    }
    return {name: str(value) for name, value in options.items() if value}


class _Reports:
    """Counts the brokers' answers for one group. They come in the order of its records."""

    __slots__ = ("awaited", "error", "group")

    def __init__(self, group: EventGroup) -> None:
        self.group = group
        self.awaited = 0
        self.error: KafkaError | None = None

    def __call__(self, error: KafkaError | None, _: Message) -> None:
        self.awaited -= 1
        self.error = self.error or error
        if not self.error:
            self.group.delivered += 1


class KafkaSink:
    kind = "kafka"
    batch_size = 2_000
    wants_every_event = True

    def __init__(self, settings: KafkaSettings) -> None:
        self.name = settings.kafka_name
        self.target = f"{settings.kafka_topic} at {settings.kafka_brokers}"
        self._topic = settings.kafka_topic
        self._last_error: str | None = None
        self._options = {
            **connection_options(settings),
            **_IN_ORDER,
            "compression.type": "lz4",
            "message.max.bytes": settings.kafka_max_bytes,
            "reconnect.backoff.max.ms": 1_000,
            "logger": logging.getLogger("kafka"),
            # Only errors are logged. Each new producer would warn that the gapless guarantee is
            # experimental.
            "log_level": 3,
            "error_cb": self._remember_error,
        }
        try:
            self._producer = Producer(self._options)
        except KafkaException as error:
            raise SinkError(f"The Kafka settings are wrong: {error.args[0].str()}") from None

    async def deliver(self, groups: list[EventGroup]) -> None:
        producer = self._producer
        reports = [self._produce(producer, group) for group in groups]
        deadline, waiting = time.monotonic() + ANSWER_SECONDS, reports
        while waiting and time.monotonic() < deadline:
            await asyncio.sleep(POLL_SECONDS)
            try:
                producer.poll(0)
            except KafkaException as error:
                self._remember_error(error.args[0])
                break
            waiting = [report for report in waiting if report.awaited]

        failed = [report for report in reports if report.awaited or report.error]
        for report in failed:
            reason = report.error.str() if report.error else self._last_error
            refused = report.error is not None and report.error.code() in _REFUSALS
            report.group.failure = Failure(reason or "no answer from Kafka", refused, not refused)
            # Setting an error stops a late answer from changing the group.
            report.error = KafkaError(KafkaError._TIMED_OUT)
        if not failed:
            self._last_error = None
        elif producer is self._producer:
            self.close()
            self._producer = Producer(self._options)

    def close(self) -> None:
        self._producer.purge(blocking=False)

    def _produce(self, producer: Producer, group: EventGroup) -> _Reports:
        reports = _Reports(group)
        for message in group.messages:
            trace = message.traceparent
            headers = [*_HEADERS, ("traceparent", trace)] if trace else _HEADERS
            try:
                producer.produce(
                    self._topic,
                    encode(message),
                    message.subject,
                    headers=headers,
                    on_delivery=reports,
                )
            except KafkaException as failure:
                error = failure.args[0]
                if error.code() in _REFUSALS:
                    group.failure = Failure(error.str(), refused=True)
                else:
                    reports.error = error
                break
            reports.awaited += 1
        return reports

    def _remember_error(self, error: KafkaError) -> None:
        # "All brokers down" only sums up earlier errors, which give the real reason.
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error.str()


@contextmanager
def open_kafka(settings: KafkaSettings) -> Iterator[KafkaSink]:
    sink = KafkaSink(settings)
    try:
        yield sink
    finally:
        sink.close()
