"""Observes many values at once. One at a time would cost a purchase several microseconds each."""

from bisect import bisect_left, bisect_right

from prometheus_client import Histogram

# The alert on latency needs 150 ms to be an edge.
SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 10)


def observe_all(histogram: Histogram, values: list[float]) -> None:
    """The library has no call for this, so a test holds it to the result of `observe`."""
    values.sort()
    histogram._sum.inc(sum(values))
    counted = 0
    while counted < len(values):
        index = bisect_left(histogram._upper_bounds, values[counted])
        within = bisect_right(values, histogram._upper_bounds[index])
        histogram._buckets[index].inc(within - counted)
        counted = within
