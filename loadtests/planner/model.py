"""The model: each kind of part uses some CPU at rest, and a fixed amount more for each request.

That amount depends on the size of batches, and so on the rate in a lane, which is the way from one
API process to one worker. So a projection takes the costs of the measured point with the most
similar lane.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from loadtests.harness.meters import Part, Role, Usage

# The kinds of part that can hold a purchase up.
NAMES: dict[Role, str] = {
    "api": "the API",
    "worker": "the workers",
    "coordinator": "the coordinator",
    "machine": "this machine as a whole",
}
# Below this, CPU is not why the objective was missed.
SATURATED = 0.6


class Topology(Struct):
    # One plain PostgreSQL is one worker, with no shards.
    workers: int
    shards: int
    worker_cores: float
    api_processes: int
    coordinator_cores: float | None
    # Set if the database runs on the generator's machine.
    machine_cores: float | None

    @classmethod
    def of(cls, parts: Iterable[Part], shards: int) -> "Topology | None":
        """None if the CPU of the API or of a worker can't be seen."""
        cores: defaultdict[Role, list[float]] = defaultdict(list)
        shared = False
        for part in parts:
            if not part.cores:
                return None
            cores[part.role].append(part.cores)
            shared |= part.role == "worker" and part.local
        if not (cores["api"] and cores["worker"]):
            return None
        coordinator, machine = sum(cores["coordinator"]), sum(cores["machine"]) * shared
        workers, apis = cores["worker"], len(cores["api"])
        return cls(len(workers), shards, min(workers), apis, coordinator or None, machine or None)

    @property
    def lanes(self) -> int:
        return self.workers * self.api_processes

    def cores(self) -> dict[Role, float]:
        """What each kind of part can put to use."""
        # The worker with the most shards fills up first, and each lane keeps one backend busy.
        even = self.shards / math.ceil(self.shards / self.workers) if self.shards else 1
        cores: dict[Role, float | None] = {
            "api": self.api_processes,
            "worker": even * min(self.worker_cores, self.api_processes),
            "coordinator": self.coordinator_cores,
            "machine": self.machine_cores,
        }
        return {role: amount for role, amount in cores.items() if amount}

    def __str__(self) -> str:
        nodes = f"{self.workers} worker{'s' * (self.workers > 1)}" if self.shards else "PostgreSQL"
        cores = f"{self.worker_cores:g} core{'s' * (self.worker_cores != 1)}"
        apis = f"{self.api_processes} API process{'es' * (self.api_processes > 1)}"
        return f"{nodes} with {cores}{' each' * (self.workers > 1)}, {apis}"


class Cost(Struct):
    idle_cores: float
    # For each request, beyond that.
    microseconds: float

    def cores_at(self, rate: float) -> float:
        return self.idle_cores + rate * self.microseconds / 1e6

    def rate_with(self, cores: float) -> float:
        return (
            (cores - self.idle_cores) / self.microseconds * 1e6 if self.microseconds else math.inf
        )


class Point(Struct):
    """What one rate cost."""

    per_second: float
    costs: dict[Role, Cost]

    @classmethod
    def of(cls, per_second: float, loaded: Usage, idle: Usage) -> "Point":
        at_rest, costs = by_role(idle), {}
        for role, cores in by_role(loaded).items():
            # A vacuum while it rested must not make requests look free.
            rest = min(
                at_rest.get(role, 0), cores if role in ("coordinator", "jobs") else cores / 2
            )
            costs[role] = Cost(round(rest, 4), round((cores - rest) / per_second * 1e6, 1))
        return cls(per_second, costs)

    def cores(self, role: Role) -> float:
        return self.costs[role].cores_at(self.per_second) if role in self.costs else 0

    @property
    def coordinator_share(self) -> float:
        """Of the database's CPU."""
        return self.cores("coordinator") / (self.cores("coordinator") + self.cores("worker") or 1)


class Model(Struct):
    topology: Topology
    # Slowest first. The last is the highest rate that the topology took.
    points: list[Point]
    # The share of its cores that a part can use. The rest keeps queues short.
    usable: float

    def predict(self, topology: Topology) -> float:
        """The highest rate of another topology, on the same hardware."""

        def highest(point: Point) -> float:
            return min(
                point.costs[role].rate_with(cores * self.usable)
                for role, cores in topology.cores().items()
                if role in point.costs
            )

        return max(0, highest(self.point_like(lambda point: highest(point) / topology.lanes)))

    def point_like(self, lane_rate: Callable[[Point], float]) -> Point:
        """The point whose own lane is nearest to the lane that its costs lead to."""

        def distance(point: Point) -> float:
            measured = point.per_second / self.topology.lanes
            return abs(math.log(max(lane_rate(point), 1e-9) / measured))

        return min(self.points, key=distance)


class Prediction(Struct):
    """A test of the model, on a topology that it had not seen."""

    learned_from: Topology
    topology: Topology
    predicted: int
    measured: int
    error: float

    @classmethod
    def of(cls, model: Model, topology: Topology, measured: float) -> "Prediction":
        predicted = model.predict(topology)
        error = round(predicted / measured - 1, 3)
        return cls(model.topology, topology, round(predicted), round(measured), error)


def by_role(usage: Usage) -> dict[Role, float]:
    totals: defaultdict[Role, float] = defaultdict(float)
    for part, cores in usage.items():
        totals[part.role] += cores
    return dict(totals)


def fullest(topology: Topology, point: Point) -> tuple[Role, float]:
    """The kind of part that used the greatest share of its cores, and that share."""
    shares = {role: point.cores(role) / cores for role, cores in topology.cores().items()}
    role = max(shares, key=shares.__getitem__)
    return role, round(min(1, shares[role]), 3)


def name_bottleneck(topology: Topology, points: Sequence[Point]) -> str:
    role, share = max((fullest(topology, point) for point in points), key=lambda found: found[1])
    name = "PostgreSQL" if role == "worker" and not topology.shards else NAMES[role]
    if share < SATURATED:
        return (
            f"not CPU, since the fullest part, {name}, was only {share:.0%} busy. "
            "Look at disks, the network, locks and other programs"
        )
    return f"the CPU of {name}, {share:.0%} busy"
