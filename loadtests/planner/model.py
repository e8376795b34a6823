"""The model: each kind of part uses some CPU at rest, and a fixed amount more for each request.

That amount depends on the size of the batches. Each API process has one queue for each worker, and
the rate in a queue sets that size. So a projection takes the costs of the measured rate whose
queues were most nearly as busy.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from loadtests.harness.meters import Part, Role, Usage
from loadtests.reports.page import counted

# The kinds of part that can limit the rate.
NAMES: dict[Role, str] = {
    "api": "the API",
    "worker": "the workers",
    "coordinator": "the coordinator",
    "machine": "this machine as a whole",
}
# If every part is less busy than this, CPU is not why the objective was missed.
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
    def queues(self) -> int:
        return self.workers * self.api_processes

    def cores(self) -> dict[Role, float]:
        """How many cores each kind of part can use."""
        # The worker with the most shards fills up first, and each queue keeps one backend busy.
        even = self.shards / math.ceil(self.shards / self.workers) if self.shards else 1
        cores: dict[Role, float | None] = {
            "api": self.api_processes,
            "worker": even * min(self.worker_cores, self.api_processes),
            "coordinator": self.coordinator_cores,
            "machine": self.machine_cores,
        }
        return {role: amount for role, amount in cores.items() if amount}

    def __str__(self) -> str:
        nodes = counted(self.workers, "worker") if self.shards else "PostgreSQL"
        cores, apis = counted(self.worker_cores, "core"), counted(self.api_processes, "API process")
        return f"{nodes} with {cores}{' each' * (self.workers > 1)}, {apis}"


class Cost(Struct):
    idle_cores: float
    # What each request adds.
    microseconds: float

    def cores_at(self, rate: float) -> float:
        return self.idle_cores + rate * self.microseconds / 1e6

    def rate_with(self, cores: float) -> float:
        return (
            (cores - self.idle_cores) / self.microseconds * 1e6 if self.microseconds else math.inf
        )


class CostPoint(Struct):
    """What one rate cost."""

    per_second: float
    costs: dict[Role, Cost]

    @classmethod
    def of(cls, per_second: float, loaded: Usage, idle: Usage) -> "CostPoint":
        at_rest, costs = _by_role(idle), {}
        for role, cores in _by_role(loaded).items():
            # A vacuum during the idle measurement must not make requests look free.
            rest = min(
                at_rest.get(role, 0), cores if role in ("coordinator", "jobs") else cores / 2
            )
            costs[role] = Cost(round(rest, 4), round((cores - rest) / per_second * 1e6, 1))
        return cls(per_second, costs)

    def cores(self, role: Role) -> float:
        return self.costs[role].cores_at(self.per_second) if role in self.costs else 0

    @property
    def coordinator_share(self) -> float:
        """The coordinator's share of the database's CPU."""
        return self.cores("coordinator") / (self.cores("coordinator") + self.cores("worker") or 1)


class Model(Struct):
    topology: Topology
    # Slowest first. The last is the highest rate that the topology took.
    points: list[CostPoint]
    # The share of its cores that a part can use. The rest keeps queues short.
    usable: float

    def predict(self, topology: Topology) -> float:
        """The highest rate of another topology, on the same hardware."""

        def highest(point: CostPoint) -> float:
            return min(
                point.costs[role].rate_with(cores * self.usable)
                for role, cores in topology.cores().items()
                if role in point.costs
            )

        return max(0, highest(self.point_like(lambda point: highest(point) / topology.queues)))

    def point_like(self, queue_rate: Callable[[CostPoint], float]) -> CostPoint:
        """The point whose measured rate in a queue is nearest to its projected one.

        `queue_rate` projects that rate from a point's costs.
        """

        def distance(point: CostPoint) -> float:
            measured = point.per_second / self.topology.queues
            return abs(math.log(max(queue_rate(point), 1e-9) / measured))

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


def _by_role(usage: Usage) -> dict[Role, float]:
    totals: defaultdict[Role, float] = defaultdict(float)
    for part, cores in usage.items():
        totals[part.role] += cores
    return dict(totals)


def fullest(topology: Topology, point: CostPoint) -> tuple[Role, float]:
    """The kind of part that used the greatest share of its cores, and that share."""
    shares = {role: point.cores(role) / cores for role, cores in topology.cores().items()}
    role = max(shares, key=shares.__getitem__)
    return role, round(min(1, shares[role]), 3)


def name_bottleneck(topology: Topology, points: Sequence[CostPoint]) -> str:
    role, share = max((fullest(topology, point) for point in points), key=lambda found: found[1])
    name = "PostgreSQL" if role == "worker" and not topology.shards else NAMES[role]
    if share < SATURATED:
        return (
            f"not CPU, since the fullest part, {name}, was only {share:.0%} busy. "
            "Look at disks, the network, locks and other programs"
        )
    return f"the CPU of {name}, {share:.0%} busy"
