"""Kafka brokers on loopback for a worker's relay, and a consumer that times what arrives."""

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

from app.local.deployment import wait_until
from loadtests.harness.errors import BenchmarkError

ANSWER_SECONDS = 120


class _Stamp(msgspec.Struct):
    id: str
    time: datetime


@contextmanager
def _child(work: Callable[..., None], *arguments: object) -> Iterator[tuple[Connection, int]]:
    """Yields a pipe to a new process, which shares no interpreter with the load, and its id."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=work, args=(theirs, *arguments), daemon=True)
    process.start()
    theirs.close()
    try:
        yield ours, process.pid or 0
    finally:
        process.kill()
        process.join()


def _receive(pipe: Connection, what: str) -> Any:
    with suppress(EOFError):
        if pipe.poll(ANSWER_SECONDS):
            return pipe.recv()
    raise BenchmarkError(f"The benchmark's Kafka process stopped answering before {what}.")


@contextmanager
def built_in_brokers() -> Iterator[tuple[str, psutil.Process]]:
    """librdkafka's own cluster. It speaks the real protocol, and stores nothing."""
    with _child(_serve) as (pipe, pid):
        yield _receive(pipe, "its brokers had started"), psutil.Process(pid)


def _serve(pipe: Connection) -> None:
    host = Producer({"test.mock.num.brokers": 3, "log_level": 3})
    pipe.send(",".join(f"{b.host}:{b.port}" for b in host.list_topics(timeout=60).brokers.values()))
    pipe.poll(None)


def end_offsets(options: dict[str, Any], topic: str) -> list[TopicPartition]:
    """Also creates the topic, if the brokers allow that."""
    reader = options | {"group.id": "bolso-load", "allow.auto.create.topics": True}
    with closing(Consumer(reader)) as consumer:
        numbers = wait_until(
            lambda: consumer.list_topics(topic, 30).topics[topic].partitions,
            f"the brokers have the topic {topic}",
        )
        ends = {n: consumer.get_watermark_offsets(TopicPartition(topic, n), 30) for n in numbers}
    return [TopicPartition(topic, number, end) for number, (_, end) in ends.items()]


@contextmanager
def timing_consumer(options: dict[str, Any], topic: str) -> Iterator[Callable[[int], list[float]]]:
    """Yields a function that waits for that many events, and returns how long each took."""
    with _child(_consume, options, topic) as (pipe, _):
        _receive(pipe, "its consumer had started")

        def delays(count: int) -> list[float]:
            pipe.send(count)
            return list(_receive(pipe, f"{count:,} events had arrived"))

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
