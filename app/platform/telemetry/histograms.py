"""Adds many values to a histogram at once. Each single `observe` costs several microseconds."""

from bisect import bisect_left, bisect_right

from prometheus_client import Histogram

# The latency alert needs a bucket that ends at 150 ms.
SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 10)


def observe_all(histogram: Histogram, values: list[float]) -> None:
    """Uses the library's private fields, so a test checks that the result equals `observe`'s."""
    values.sort()
    histogram._sum.inc(sum(values))
    counted = 0
    while counted < len(values):
        index = bisect_left(histogram._upper_bounds, values[counted])
        within = bisect_right(values, histogram._upper_bounds[index])
        histogram._buckets[index].inc(within - counted)
        counted = within
