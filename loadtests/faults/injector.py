"""The faults. Each lasts a few seconds, and then repairs what it broke."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from random import Random
from threading import Lock
from typing import NamedTuple

import psycopg

from app.local.deployment import wait_until
from loadtests.faults.deployment import (
    BACKGROUND_WORKERS,
    CITUS_WORKERS,
    SMALL_DISK_NODE,
    CampaignDeployment,
    send_signal,
)
from loadtests.faults.history import COORDINATOR, Fault
from sharding.local.ports import HOST

# The longest is past the clients' timeout, and past the 5 seconds in which a commit must follow.
SECONDS = (0.5, 1.5, 2.5, 3.5, 6.0)
DISK_SECONDS = 10

_HELD_COMMITS = (
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
)
_MOVE = "SELECT citus_move_shard_placement(%s::bigint, %s, %s::integer, %s, %s::integer)"

LANES = PROCESSES, DATABASE = 0, 1


class FaultKind(NamedTuple):
    lane: int
    name: str
    action: Callable[[Fault, Random], None]
    # A fault hits one name from each of these lists.
    targets: list[list[str]]


class FaultInjector:
    """A fault of a process may overlap one of the database, so each of the two has a lane."""

    def __init__(self, deployment: CampaignDeployment, hang_up: Callable[[], int]) -> None:
        self._deployment, self._hang_up = deployment, hang_up
        # A process can't start while the coordinator is down.
        self._coordinator = Lock()
        victims = [
            (PROCESSES, "an API process", [list(deployment.apis)]),
            (PROCESSES, "a background worker", [BACKGROUND_WORKERS]),
            (DATABASE, "a Citus worker", [CITUS_WORKERS]),
            (DATABASE, "the coordinator", [[COORDINATOR]]),
            (DATABASE, "the coordinator and a worker", [[COORDINATOR], CITUS_WORKERS]),
        ]
        kinds = [
            FaultKind(lane, f"{verb} {victim}", action, targets)
            for lane, victim, targets in victims
            for verb, action in (("kill", self._kill), ("freeze", self._freeze))
        ]
        kinds += [
            FaultKind(PROCESSES, "hang up on requests", self._cut_requests, []),
            FaultKind(
                DATABASE, "cut connections in mid-commit", self._cut_commits, [CITUS_WORKERS]
            ),
            FaultKind(DATABASE, "move a shard", self._move, []),
        ]
        if not deployment.why_no_disk:
            kinds.append(FaultKind(DATABASE, "fill a disk", self._fill_disk, [[SMALL_DISK_NODE]]))
        self._kinds = sorted(kinds, key=lambda kind: kind.lane)

    def schedule(self, random: Random, only: list[str]) -> Iterator[FaultKind]:
        """Endless rounds, each of which has every kind once."""
        kinds = [kind for kind in self._kinds if not only or any(w in kind.name for w in only)]
        while kinds:
            yield from random.sample(kinds, len(kinds))

    def inject(self, kind: FaultKind, random: Random) -> Fault:
        fault = Fault(kind.name, [random.choice(names) for names in kind.targets], 0)
        with self._coordinator if COORDINATOR in fault.targets else nullcontext():
            fault.began = time.time()
            try:
                kind.action(fault, random)
            except Exception as error:
                fault.error = f"{type(error).__name__}: {error}"
        fault.ended = time.time()
        return fault

    def _kill(self, fault: Fault, random: Random) -> None:
        for name in fault.targets:
            self._deployment.kill(name)
        if fault.targets[0] in self._deployment.nodes:
            time.sleep(random.choice(SECONDS))
            return self._deployment.start(*fault.targets)
        with self._coordinator:
            self._deployment.start(*fault.targets)

    def _freeze(self, fault: Fault, random: Random) -> None:
        processes = []
        try:
            for name in fault.targets:
                processes += self._deployment.freeze(name)
            time.sleep(random.choice(SECONDS))
        finally:
            send_signal(processes, signal.SIGCONT)

    def _cut_requests(self, fault: Fault, random: Random) -> None:
        fault.targets = list(self._deployment.apis)
        while fault.hits < 20 and time.time() < fault.began + 2:
            time.sleep(random.uniform(0, 0.05))
            fault.hits += self._hang_up()

    def _cut_commits(self, fault: Fault, random: Random) -> None:
        """Makes commits wait for a replica that does not exist: durable, but not answered."""
        with self._deployment.connect(fault.targets[0]) as node:
            try:
                node.execute("ALTER SYSTEM SET synchronous_standby_names = 'nobody'")
                node.execute("SELECT pg_reload_conf()")
                while time.time() < fault.began + (0.5 if fault.hits else 30):
                    time.sleep(0.02)
                    fault.hits += node.execute(_HELD_COMMITS).rowcount
            finally:
                node.execute("ALTER SYSTEM RESET synchronous_standby_names")
                node.execute("SELECT pg_reload_conf()")

    def _move(self, fault: Fault, random: Random) -> None:
        deployment, placements = self._deployment, self._deployment.placements()
        homes = list(placements.values())
        source, *_, target = sorted(CITUS_WORKERS, key=homes.count, reverse=True)
        shard = random.choice(sorted(s for s, node in placements.items() if node == source))
        fault.shard = shard
        try:
            ports = deployment.nodes[source].port, deployment.nodes[target].port
            deployment.rows(_MOVE, shard, HOST, ports[0], HOST, ports[1])
        finally:
            fault.targets = [deployment.placements()[shard]]

    def _fill_disk(self, fault: Fault, random: Random) -> None:
        [name] = fault.targets
        log = self._deployment.nodes[name].log
        with log.open("rb") as new_lines, self._deployment.disk.full():
            new_lines.seek(0, 2)
            deadline = time.monotonic() + DISK_SECONDS
            while not fault.hits and time.monotonic() < deadline:
                time.sleep(random.choice(SECONDS[:3]))
                fault.hits += new_lines.read().count(b"No space left on device")

        def is_back() -> bool:
            # PostgreSQL stops if it has no room for its WAL. An operator would start it again.
            if self._deployment.has_ended(name):
                self._deployment.start(name)
            with suppress(psycopg.OperationalError), self._deployment.connect(name):
                return True
            return False

        wait_until(is_back, f"{name} is back")
