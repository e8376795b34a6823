"""A counter for limits on how often something happens in each second."""

import time


class PerSecond:
    """A count that starts again each second."""

    def __init__(self) -> None:
        self._second = self._count = 0

    def count_one(self) -> int:
        if (second := int(time.monotonic())) != self._second:
            self._second, self._count = second, 0
        self._count += 1
        return self._count
