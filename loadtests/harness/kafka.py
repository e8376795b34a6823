"""The far end of the relay's benchmark: brokers, and a consumer that times what arrives."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from multiprocessing.connection import Connection
from typing import Any

import msgspec
import psutil
from confluent_kafka import Consumer, Producer, TopicPartition

from loadtests.harness.errors import BenchmarkError

ANSWER_SECONDS = 120


class _Stamp(msgspec.Struct):
    id: str
    time: datetime


class Child:
    """A process of its own, so that it shares no interpreter with the load generator."""

    def __init__(self, pipe: Connection, process: psutil.Process) -> None:
        self.pipe = pipe
        self.process = process

    def answer(self) -> Any:
        with suppress(EOFError):
            if self.pipe.poll(ANSWER_SECONDS):
                return self.pipe.recv()
        raise BenchmarkError("The benchmark's Kafka process stopped answering.")


@contextmanager
def _child(work: Callable[..., None], *arguments: object) -> Iterator[Child]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=work, args=(theirs, *arguments), daemon=True)
    process.start()
    theirs.close()
    try:
        yield Child(ours, psutil.Process(process.pid))
    finally:
        process.kill()
        process.join()


@contextmanager
def built_in_brokers() -> Iterator[tuple[str, psutil.Process]]:
    """librdkafka's own cluster, on loopback. It speaks the real protocol, and keeps no disk."""
    with _child(_serve) as child:
        yield child.answer(), child.process


def _serve(pipe: Connection) -> None:
    host = Producer({"test.mock.num.brokers": 3, "log_level": 3})
    pipe.send(",".join(f"{b.host}:{b.port}" for b in host.list_topics(timeout=60).brokers.values()))
    pipe.poll(None)


def end_offsets(options: dict[str, Any], topic: str) -> list[TopicPartition]:
    """Makes the topic, if the brokers allow that."""
    reader = options | {"group.id": "bolso-load", "allow.auto.create.topics": True}
    with closing(Consumer(reader)) as consumer:
        deadline = time.monotonic() + ANSWER_SECONDS
        while not (numbers := consumer.list_topics(topic, 30).topics[topic].partitions):
            if time.monotonic() > deadline:
                raise BenchmarkError(f"The brokers have no topic {topic}.")
            time.sleep(0.2)
        return [
            TopicPartition(
                topic, n, consumer.get_watermark_offsets(TopicPartition(topic, n), 30)[1]
            )
            for n in numbers
        ]


@contextmanager
def timing_consumer(options: dict[str, Any], topic: str) -> Iterator[Callable[[int], list[float]]]:
    """Gives a function that waits for that many events, and returns how long each took."""
    with _child(_consume, options, topic) as child:
        child.answer()

        def delays(count: int) -> list[float]:
            child.pipe.send(count)
            return list(child.answer())

        yield delays


def _consume(pipe: Connection, options: dict[str, Any], topic: str) -> None:
    consumer = Consumer(options | {"group.id": "bolso-load", "fetch.wait.max.ms": 20})
    consumer.assign(end_offsets(options, topic))
    pipe.send("ready")
    decode, delays, wanted = msgspec.json.Decoder(_Stamp).decode, dict[str, float](), None
    while wanted is None or len(delays) < wanted:
        records = consumer.consume(10_000, timeout=0.02)
        now = time.time()
        for stamp in (decode(record.value() or b"") for record in records if not record.error()):
            delays.setdefault(stamp.id, now - stamp.time.timestamp())
        if pipe.poll():
            wanted = pipe.recv()
    pipe.send(list(delays.values()))
