"""Where the relay delivers during a campaign. Each sink yields the settings that lead to it."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from threading import Event, Thread

from loadtests.harness.webhook import webhook_sink

TOPIC = "bolso.events"
# After the campaign, the consumer stops once this many polls in a row have brought nothing.
EMPTY_POLLS = 20


@contextmanager
def kafka_sink(on_event: Callable[[bytes], object]) -> Iterator[dict[str, str]]:
    from confluent_kafka import Consumer

    from loadtests.harness.kafka import built_in_brokers, end_offsets

    def consume() -> None:
        empty_polls = 0
        while empty_polls < EMPTY_POLLS:
            records = consumer.consume(500, timeout=0.1)
            empty_polls = empty_polls + 1 if over.is_set() and not records else 0
            for record in records:
                if not record.error():
                    on_event(record.value() or b"")

    with built_in_brokers() as (brokers, _):
        options, over = {"bootstrap.servers": brokers}, Event()
        # These brokers keep only a few megabytes, so the consumer must read promptly.
        eager = {"group.id": "faults", "fetch.wait.max.ms": 50, "auto.offset.reset": "earliest"}
        with closing(Consumer(options | eager)) as consumer:
            consumer.assign(end_offsets(options, TOPIC))
            (reader := Thread(target=consume)).start()
            try:
                yield {"BOLSO_KAFKA_BROKERS": brokers, "BOLSO_KAFKA_TOPIC": TOPIC}
            finally:
                over.set()
                reader.join()


SINKS = {"webhook": webhook_sink, "kafka": kafka_sink}
