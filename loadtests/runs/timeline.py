"""Sums up a run as it goes, in a bounded number of steps."""

import math
from collections import Counter, defaultdict
from itertools import pairwise
from typing import get_args

from loadtests.harness.meters import Part, Reading, Role
from loadtests.harness.percentiles import Histogram
from loadtests.runs.messages import RunOptions, Update
from loadtests.runs.report import GeneratorStats, PartLoad, Sample, TimelinePoint

STEPS = 600
# A generator is the limit if it starts requests this late, or uses this much of a core.
LATE_MS = 25
FULL = 0.9

Timed = tuple[float, Reading]


class Timeline:
    def __init__(self, options: RunOptions) -> None:
        self._options, self._warm_up = options, options.warm_up
        self.step = math.ceil(options.duration / STEPS)
        self.latency, self._lag = Histogram(), Histogram()
        self.kinds: defaultdict[str, Histogram] = defaultdict(Histogram)
        self.failures: Counter[str] = Counter()
        self.unsent = self.finished_generators = 0
        # Leaves out the answers that came after the end of the run.
        self.answers_in_time = 0
        self._time_up = math.inf if options.background else options.planned_end
        self.last_due = 0.0
        self._steps: defaultdict[int, Histogram] = defaultdict(Histogram)
        self._answered: Counter[int] = Counter()
        self._failed: Counter[int] = Counter()
        self._readings: defaultdict[Part, list[Timed]] = defaultdict(list)

    @property
    def requests(self) -> int:
        """Includes those of the warm-up."""
        return sum(histogram.count for histogram in self._steps.values())

    def add(self, update: Update) -> None:
        for timing in update.timings:
            due, seconds = timing.due, timing.until_answered
            self._steps[int(due // self.step)].add(seconds)
            if timing.failure:
                self._failed[int(due // self.step)] += 1
            else:
                self._answered[int((due + seconds) // self.step)] += 1
                self.answers_in_time += self._warm_up <= due + seconds <= self._time_up
            if due >= self._warm_up:
                self.last_due = max(self.last_due, due)
                self.latency.add(seconds)
                self.kinds[timing.kind].add(seconds)
                self._lag.add(timing.until_sent)
                if timing.failure:
                    self.failures[f"{timing.kind}: {timing.failure}"] += 1
        readings = self._readings[Part(f"Generator {update.generator}", "generator", cores=1)]
        if not readings:
            readings.append((0, Reading(cpu_seconds=0)))
        if update.second - readings[-1][0] > self.step - 0.5:
            readings.append((update.second, Reading(update.cpu_seconds)))
        if update.unsent:
            self.unsent += update.unsent
            self.failures["not sent: the generator was behind"] += update.unsent
        self.finished_generators += update.is_last

    def add_readings(self, second: float, readings: dict[Part, Reading]) -> None:
        for part, reading in readings.items():
            self._readings[part].append((second, reading))

    def points(self, end: float) -> list[TimelinePoint]:
        return [self._point(step) for step in range(int(end // self.step))]

    def loads(self, end: float) -> list[PartLoad]:
        loads = []
        for part, readings in self._readings.items():
            if not (during := [timed for timed in readings if timed[0] <= end + 0.5]):
                continue
            warm, settled = (
                next((timed for timed in during if timed[0] >= second - 0.1), during[-1])
                for second in (self._warm_up, self._warm_up + (end - self._warm_up) / 10)
            )
            # A stall can leave only one reading in the run. Then those around it are used.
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
            loads.append(PartLoad(part, cores, wal, growth, samples))
        return sorted(loads, key=lambda load: get_args(Role).index(load.part.role))

    def generator_stats(self, loads: list[PartLoad]) -> GeneratorStats:
        lag = self._lag.at(99) or 0
        busy = max((load.busy for load in loads if load.part.role == "generator"), default=0)
        return GeneratorStats(
            lag, busy, self.unsent, lag > LATE_MS or busy > FULL or self.unsent > 0
        )

    def missed_objectives(self, lasted: float, loads: list[PartLoad]) -> list[str]:
        options, misses = self._options, []
        if (p99 := self.latency.at(99)) is None:
            return ["No request was made after the warm-up."]
        if options.headless and lasted < options.planned_end - 1:
            misses.append(f"The run was stopped after {lasted:,.0f} seconds.")
        if p99 > options.p99_ms:
            misses.append(f"p99 was {p99:,.1f} ms, over the objective of {options.p99_ms:g} ms.")
        failed, offered = self.failures.total(), self.latency.count + self.unsent
        if failed > offered * options.max_failures:
            misses.append(
                f"{failed:,} of {offered:,} requests failed, over the objective of "
                f"{options.max_failures * 100:g}%."
            )
        return misses + [
            f"{load.part.name} gained {load.growth_mb:,.0f} MB, over the objective of {most:g} MB."
            for load in loads
            if (most := options.max_growth_mb) and (load.growth_mb or 0) > most
        ]

    def _point(self, step: int) -> TimelinePoint:
        latency = self._steps[step]
        offered, answered, failed = (
            count / self.step for count in (latency.count, self._answered[step], self._failed[step])
        )
        percentiles = (latency.at(share) for share in (50, 95, 99, 100))
        return TimelinePoint((step + 0.5) * self.step, offered, answered, failed, *percentiles)


def _rate(before: Timed, after: Timed, counter: str) -> float | None:
    first, last = getattr(before[1], counter), getattr(after[1], counter)
    if first is None or last is None or after[0] <= before[0]:
        return None
    return round(max(0.0, float(last - first)) / (after[0] - before[0]), 4)
