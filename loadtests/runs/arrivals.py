"""One generator: starts requests at their set times, whether or not earlier ones are answered."""

import random
import time
from collections.abc import Callable, Mapping
from itertools import accumulate

import gevent  # type: ignore[import-untyped]
from gevent.event import Event  # type: ignore[import-untyped]
from gevent.pool import Group  # type: ignore[import-untyped]

from loadtests.runs.protocol import Batch, Brief
from loadtests.runs.terminal import Arrival, Terminal
from loadtests.runs.traffic import Traffic

MAX_WAITING = 20_000
# How long after the end a generator that is behind may go on catching up.
GRACE_SECONDS = 2


class Arrivals:
    def __init__(
        self,
        brief: Brief,
        number: int,
        terminal: Terminal,
        shape: Callable[[float], float],
        send: Callable[[Batch], None],
    ) -> None:
        self._brief, self._number, self._terminal = brief, number, terminal
        self._shape, self._send = shape, send
        self._end: float | None = None if brief.chore else brief.warm_up + brief.duration
        self._stopped = Event()
        self._waiting = Group()
        self._cpu_before = time.process_time()

    def chore_is_done(self) -> None:
        if self._end is None:
            self._end = max(self._terminal.clock(), self._brief.warm_up + self._brief.duration)

    def stop(self) -> None:
        self._stopped.set()

    def run(self, traffic: Traffic, mix: Mapping[str, float]) -> None:
        # It is never killed, which could lose a batch that it was sending.
        done = Event()
        reporter = gevent.spawn(self._report_each_second, done)
        try:
            unsent = self._arrive(traffic, mix)
            self._waiting.join()
        finally:
            done.set()
            reporter.join()
            self._terminal.close()
        self._report(unsent, last=True)

    def _arrive(self, traffic: Traffic, mix: Mapping[str, float]) -> int:
        """A Poisson process at the full rate, thinned to the suite's shape. Returns the unsent."""
        brief, clock = self._brief, self._terminal.clock
        rate = brief.rate / brief.generators
        kinds, weights = list(mix), list(accumulate(mix.values()))
        due = 0.0
        while not self._stopped.is_set():
            due += random.expovariate(rate)
            if self._end and due >= self._end:
                self._stopped.wait(max(0, self._end - clock()))
                break
            if self._end and clock() > self._end + GRACE_SECONDS:
                return round((self._end - due) * rate * self._share_at(due))
            if random.random() > self._share_at(due):
                continue
            # Yields even when it is late, so that answers are still read.
            gevent.sleep(max(0, due - clock()))
            [kind] = random.choices(kinds, cum_weights=weights)
            arrival = Arrival(due, max(0, clock() - due))
            if len(self._waiting) < MAX_WAITING:
                self._waiting.spawn(getattr(traffic, kind), arrival)
            else:
                self._terminal.note("", kind, arrival, f"not sent: {MAX_WAITING:,} were waiting")
        return 0

    def _share_at(self, due: float) -> float:
        return self._shape(min(1, max(0, (due - self._brief.warm_up) / self._brief.duration)))

    def _report_each_second(self, done: Event) -> None:
        while not done.wait(1):
            self._report()

    def _report(self, unsent: int = 0, last: bool = False) -> None:
        terminal = self._terminal
        outcomes, told = terminal.outcomes, terminal.told
        terminal.outcomes, terminal.told = [], []
        cpu_seconds = time.process_time() - self._cpu_before
        self._send(Batch(self._number, terminal.clock(), cpu_seconds, outcomes, told, unsent, last))
