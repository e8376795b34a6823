"""Sums up a run as it goes, in a bounded number of steps."""

import math
from collections import Counter, defaultdict
from itertools import pairwise
from typing import get_args

from loadtests.harness.meters import Part, Reading, Role
from loadtests.harness.percentiles import Histogram
from loadtests.runs.protocol import Batch, Brief
from loadtests.runs.result import Load, Moment, Pace, Sample

STEPS = 600
# A generator is the limit once requests leave this late, or it uses this much of a core.
LATE_MS = 25
FULL = 0.9

Timed = tuple[float, Reading]


class Timeline:
    def __init__(self, brief: Brief) -> None:
        self.step = math.ceil(brief.duration / STEPS)
        self.finished: set[int] = set()
        self.latency, self._lag = Histogram(), Histogram()
        self.kinds: defaultdict[str, Histogram] = defaultdict(Histogram)
        self.failures: Counter[str] = Counter()
        self.unsent = 0
        # Those of a backlog that came only after the run's end don't count.
        self.answers_in_time = 0
        self._time_up = math.inf if brief.chore else brief.warm_up + brief.duration
        # When the last request was due.
        self.end = 0.0
        self._warm_up = brief.warm_up
        self._steps: defaultdict[int, Histogram] = defaultdict(Histogram)
        self._answered: Counter[int] = Counter()
        self._failed: Counter[int] = Counter()
        self._readings: defaultdict[Part, list[Timed]] = defaultdict(list)

    @property
    def requests(self) -> int:
        """With those of the warm-up."""
        return sum(histogram.count for histogram in self._steps.values())

    def add(self, batch: Batch) -> None:
        for outcome in batch.outcomes:
            due, seconds = outcome.due, outcome.until_answered
            self._steps[int(due // self.step)].add(seconds)
            if outcome.failure:
                self._failed[int(due // self.step)] += 1
            else:
                self._answered[int((due + seconds) // self.step)] += 1
                self.answers_in_time += self._warm_up <= due + seconds <= self._time_up
            if due >= self._warm_up:
                self.end = max(self.end, due)
                self.latency.add(seconds)
                self.kinds[outcome.kind].add(seconds)
                self._lag.add(outcome.until_sent)
                if outcome.failure:
                    self.failures[f"{outcome.kind}: {outcome.failure}"] += 1
        readings = self._readings[Part(f"Generator {batch.generator}", "generator", cores=1)]
        if not readings:
            readings.append((0, Reading(cpu_seconds=0)))
        if batch.second - readings[-1][0] > self.step - 0.5:
            readings.append((batch.second, Reading(batch.cpu_seconds)))
        if batch.unsent:
            self.unsent += batch.unsent
            self.failures["not sent: the generator was behind"] += batch.unsent
        if batch.last:
            self.finished.add(batch.generator)

    def add_readings(self, second: float, readings: dict[Part, Reading]) -> None:
        for part, reading in readings.items():
            self._readings[part].append((second, reading))

    def moments(self, end: float) -> list[Moment]:
        return [self._moment(step) for step in range(int(end // self.step))]

    def loads(self, end: float) -> list[Load]:
        loads = []
        for part, readings in self._readings.items():
            if not (during := [timed for timed in readings if timed[0] <= end + 0.5]):
                continue
            warm, settled = (
                next((timed for timed in during if timed[0] >= second - 0.1), during[-1])
                for second in (self._warm_up, self._warm_up + (end - self._warm_up) / 10)
            )
            # After a stall, the readings on either side must do.
            ends = (warm, during[-1]) if warm is not during[-1] else (readings[0], readings[-1])
            samples = [
                Sample(
                    round(after[0], 1),
                    _rate(before, after, "cpu_seconds"),
                    after[1].megabytes and round(after[1].megabytes, 1),
                    _rate(before, after, "rows"),
                )
                for before, after in pairwise(during)
            ]
            first, last = settled[1].megabytes, during[-1][1].megabytes
            cores, wal = (_rate(*ends, name) for name in ("cpu_seconds", "wal_bytes"))
            growth = round(last - first, 1) if first and last else None
            loads.append(Load(part, cores, wal, growth, samples))
        return sorted(loads, key=lambda load: get_args(Role).index(load.part.role))

    def pace(self, loads: list[Load]) -> Pace:
        lag = self._lag.at(99) or 0
        busy = max((load.busy for load in loads if load.part.role == "generator"), default=0)
        return Pace(lag, busy, self.unsent, lag > LATE_MS or busy > FULL or self.unsent > 0)

    def _moment(self, step: int) -> Moment:
        latency = self._steps[step]
        offered, answered, failed = (
            count / self.step for count in (latency.count, self._answered[step], self._failed[step])
        )
        percentiles = (latency.at(share) for share in (50, 95, 99, 100))
        return Moment((step + 0.5) * self.step, offered, answered, failed, *percentiles)


def _rate(before: Timed, after: Timed, counter: str) -> float | None:
    first, last = getattr(before[1], counter), getattr(after[1], counter)
    if first is None or last is None or after[0] <= before[0]:
        return None
    return round(max(0.0, float(last - first)) / (after[0] - before[0]), 4)
