"""Latencies in the form that reports give them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import msgspec

BUCKETS_PER_E = 100


def percentile(values: Iterable[float] | Mapping[float, int], percent: float) -> float:
    """By nearest rank, so the result is one of the values. A mapping gives each value's count."""
    counts = Counter(values)
    rank = math.ceil(counts.total() * percent / 100)
    for value in sorted(counts):
        rank -= counts[value]
        if rank <= 0:
            return value
    return 0


class Percentiles(msgspec.Struct):
    p50_ms: float
    p99_ms: float

    @classmethod
    def of(cls, seconds: Sequence[float]) -> Self:
        return cls(*(round(percentile(seconds, percent) * 1000, 2) for percent in (50, 99)))


class Latencies(Percentiles):
    requests: int
    max_ms: float

    @classmethod
    def of_all(cls, seconds: Sequence[float]) -> Self:
        p50, p99 = msgspec.structs.astuple(Percentiles.of(seconds))
        return cls(p50, p99, len(seconds), round(max(seconds) * 1000, 1))


class Histogram:
    """For runs too long to keep each latency. A figure is at most 1% too high."""

    def __init__(self) -> None:
        self.count = 0
        self._buckets: Counter[float] = Counter()

    def add(self, seconds: float) -> None:
        self.count += 1
        self._buckets[math.ceil(math.log(max(seconds, 1e-6)) * BUCKETS_PER_E)] += 1

    def at(self, percent: float) -> float | None:
        """Milliseconds, or None if the histogram is empty."""
        seconds = math.exp(percentile(self._buckets, percent) / BUCKETS_PER_E)
        return round(seconds * 1000, 2) if self.count else None

    def summary(self) -> Latencies:
        return Latencies(self.at(50) or 0, self.at(99) or 0, self.count, self.at(100) or 0)
