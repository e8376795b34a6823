"""Checks each try of each operation against the faults that were in force while it ran."""

from collections import defaultdict

import msgspec

from loadtests.faults.findings import Findings, Promise
from loadtests.faults.history import COORDINATOR, TIMED_OUT, Attempt, Fault, Operation
from loadtests.harness.percentiles import percentile

PROMPT_SECONDS = 2
# A node or a process must be in full use this long after it answers again.
RECOVERY_SECONDS = 2.5
# No request may fail because of these faults.
HARMLESS = ("cut connections in mid-commit", "move a shard")


class Availability(msgspec.Struct):
    # Tries at an API process that was not itself under a fault, and those of them that came late.
    tries: int = 0
    late: int = 0
    # Those that needed none of the nodes that were down while they ran, and how many failed.
    spared: int = 0
    spared_failed: int = 0
    # How many failed while no node was down.
    calm_failed: int = 0
    refusals: int = 0
    refusal_p99_seconds: float = 0
    slowest_refusal_seconds: float = 0
    # From a node's return, to the sending of the last try that it refused.
    slowest_recovery_seconds: float = 0


class AvailabilityCheck:
    def __init__(self, faults: list[Fault], placements: dict[int, str], findings: Findings) -> None:
        self._placements, self._findings = placements, findings
        self._moves = sorted((f for f in faults if f.shard), key=lambda move: move.ended)
        self._by_second: defaultdict[int, list[Fault]] = defaultdict(list)
        for fault in (fault for fault in faults if fault.kind not in HARMLESS):
            for second in range(int(fault.began), int(fault.ended + RECOVERY_SECONDS) + 1):
                self._by_second[second].append(fault)
        self._figures = Availability()
        self._refusals: list[float] = []

    def run(self, operations: list[Operation]) -> Availability:
        for operation in operations:
            for attempt in operation.attempts:
                self._check(operation, attempt)
        figures = self._figures
        figures.refusals = len(self._refusals)
        figures.refusal_p99_seconds = percentile(self._refusals, 99)
        figures.slowest_refusal_seconds = max(self._refusals, default=0)
        return figures

    def _check(self, operation: Operation, attempt: Attempt) -> None:
        add, figures = self._findings.add, self._figures
        if attempt.status >= 500 and attempt.status != 503:
            add(Promise.NO_ERROR, f"{operation.name} got {attempt.status}")
        faults = self._faults_during(attempt)
        api = f"api-{attempt.api}"
        if any(api in f.targets and f.ended + 0.1 >= attempt.sent for f in faults):
            return
        figures.tries += 1
        words = f"{operation.name} ({operation.verb}) at {attempt.sent:.1f}"
        if attempt.status == TIMED_OUT or attempt.seconds > PROMPT_SECONDS:
            figures.late += 1
            add(Promise.PROMPT, f"{words} waited {attempt.seconds} s")
        if attempt.status == 503:
            self._refusals.append(attempt.seconds)

        failed = not 200 <= attempt.status < 500
        outages = [fault for fault in faults if fault.targets[0].startswith("node")]
        needed = {self._node_of(shard, attempt.sent) for shard in operation.needs if outages}
        if excuses := [fault for fault in outages if needed.intersection(fault.targets)]:
            if failed:
                since = round(attempt.sent - max(fault.ended for fault in excuses), 2)
                figures.slowest_recovery_seconds = max(figures.slowest_recovery_seconds, since)
            return
        is_spared = any(fault.ended > attempt.sent for fault in outages)
        figures.spared += is_spared
        if failed:
            figures.spared_failed += is_spared
            figures.calm_failed += not is_spared
            add(Promise.SPARED, f"{words} got {attempt.status}, though its nodes were up")

    def _faults_during(self, attempt: Attempt) -> list[Fault]:
        end = attempt.sent + attempt.seconds
        return [
            fault
            for second in range(int(attempt.sent), int(end) + 1)
            for fault in self._by_second.get(second, ())
            if fault.began <= end and attempt.sent <= fault.ended + RECOVERY_SECONDS
        ]

    def _node_of(self, shard: int | None, at: float) -> str:
        if shard is None:
            return COORDINATOR
        moved = [move.targets[0] for move in self._moves if move.shard == shard and move.ended < at]
        return moved[-1] if moved else self._placements[shard]
