"""Latencies in the form that reports give them."""

import math
from collections.abc import Sequence
from typing import Self

import msgspec


class Percentiles(msgspec.Struct):
    p50_ms: float
    p99_ms: float

    @classmethod
    def of(cls, seconds: Sequence[float]) -> Self:
        """By nearest rank, so that each is a latency that some request had."""
        ranked = sorted(seconds)
        p50, p99 = (ranked[math.ceil(len(ranked) * share / 100) - 1] for share in (50, 99))
        return cls(round(p50 * 1000, 2), round(p99 * 1000, 2))
