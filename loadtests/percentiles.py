"""Latencies in the form that reports give them."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Self

import msgspec

BUCKETS_PER_E = 100


class Percentiles(msgspec.Struct):
    p50_ms: float
    p99_ms: float

    @classmethod
    def of(cls, seconds: Sequence[float]) -> Self:
        """By nearest rank, so that each is a latency that some request had."""
        ranked = sorted(seconds)
        p50, p99 = (ranked[math.ceil(len(ranked) * share / 100) - 1] for share in (50, 99))
        return cls(round(p50 * 1000, 2), round(p99 * 1000, 2))


class Latencies(Percentiles):
    requests: int
    max_ms: float


class Histogram:
    """For runs too long to keep each latency. A figure is at most 1% too high."""

    def __init__(self) -> None:
        self.count = 0
        self._buckets: Counter[int] = Counter()

    def add(self, seconds: float) -> None:
        self.count += 1
        self._buckets[math.ceil(math.log(max(seconds, 1e-6)) * BUCKETS_PER_E)] += 1

    def at(self, percent: float) -> float | None:
        """Milliseconds, by nearest rank. None if it is empty."""
        rank = math.ceil(self.count * percent / 100)
        for bucket in sorted(self._buckets):
            rank -= self._buckets[bucket]
            if rank <= 0:
                return round(math.exp(bucket / BUCKETS_PER_E) * 1000, 2)
        return None

    def summary(self) -> Latencies:
        return Latencies(self.at(50) or 0, self.at(99) or 0, self.count, self.at(100) or 0)
