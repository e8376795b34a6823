"""A made-up ledger that is running, with its API and its worker."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import psutil
from pydantic import HttpUrl

from app.books.verify.service import OnProgress
from app.ledger.running import run_with_services
from app.local.deployment import BOLSO, Deployment
from loadtests.benchmarks.breadth.building import build, catch_up, claim_folder, vacuum_and_warm_up
from loadtests.benchmarks.breadth.population import Population, Size
from loadtests.harness.client import ApiClient
from loadtests.harness.deployment import deploy
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.programs import run_program
from sharding.connections import Connection, connect
from sharding.local.cluster import LocalCluster

ANSWER_SECONDS = 900
JOB_SECONDS = 3600


class Figure(msgspec.Struct, omit_defaults=True):
    value: float
    unit: str = "ms"
    # How many items the work had, where that differs between the two ledgers.
    work: int | None = None
    # The most memory that any process of Bolso had meanwhile.
    megabytes: int | None = None

    @classmethod
    def since(cls, began: float, digits: int | None = None, **fields: int | None) -> "Figure":
        """`began` is a reading of `time.perf_counter`."""
        return cls(round((time.perf_counter() - began) * 1000, digits), "ms", **fields)


@dataclass
class RunningLedger:
    cluster: LocalCluster
    population: Population
    deployment: Deployment
    api: HttpUrl
    client: ApiClient
    admin: Connection
    scratch: Path
    # The length of each run of purchases.
    seconds: int
    # Purchases a second, once a row has measured that.
    peak: float | None = None

    def __post_init__(self) -> None:
        self._worker = self.deployment.start_worker()

    def bolso(self, *arguments: object, settings: Mapping[str, str] = {}) -> tuple[Figure, str]:
        """Times a command, with its start-up. Also returns its output."""
        sizes, began = list[int](), time.perf_counter()
        command = [*BOLSO, *map(str, arguments)]
        done = run_program(command, settings, lambda: sizes.append(_largest_process_mb()))
        figure = Figure.since(began)
        if done.returncode:
            output = (done.stdout + done.stderr)[-1000:]
            raise BenchmarkError(f"`bolso {arguments[0]}` failed: {output}")
        figure.megabytes = max(sizes or [_largest_process_mb()])
        return figure, done.stdout

    def events(self) -> int:
        [(count,)] = self.admin.execute("SELECT sum(version) FROM wallets")
        return int(count)

    @contextmanager
    def worker_stopped(self) -> Iterator[None]:
        self._worker.stop()
        try:
            yield
        finally:
            self._worker = self.deployment.start_worker()

    def wait_for_worker(self, is_done: Callable[[], object]) -> None:
        self._worker.wait_until(is_done, "the worker had done its job", JOB_SECONDS)


@contextmanager
def running_ledger(
    folder: Path, size: Size, workers: int, spares: int, seconds: int, on_progress: OnProgress
) -> Iterator[RunningLedger]:
    """Builds the ledger, unless the folder has it. Meanwhile the BOLSO_* variables name it."""
    manifest, cluster = claim_folder(folder, size), LocalCluster(folder, workers, spares)
    with (
        # It is beside the ledger, since a backup needs as much disk as the ledger does.
        TemporaryDirectory(prefix="scratch-", dir=cluster.folder) as scratch,
        cluster.running(),
        deploy(cluster) as deployment,
        connect(cluster.admin_url) as admin,
    ):
        population = build(cluster, manifest, on_progress)
        deployment.folder, deployment.directory = Path(scratch), cluster.folder
        server = deployment.start_api()
        os.environ["BOLSO_API_URL"], api = server.url, HttpUrl(server.url)
        with ApiClient(api, timeout=ANSWER_SECONDS) as client:
            # Without this, the worker could start a settlement in the middle of a row.
            program = client.call("GET", "/v1/program") | {"fees": {"settle_after_days": None}}
            client.call("PUT", "/v1/program", program)
            run_with_services(catch_up, timeout_seconds=60)
            vacuum_and_warm_up(cluster)
            preloaded = "the cards were preloaded"
            server.wait_until(lambda: "cards_preloaded" in server.logged(), preloaded, JOB_SECONDS)
            yield RunningLedger(
                cluster, population, deployment, api, client, admin, Path(scratch), seconds
            )


def _largest_process_mb() -> int:
    sizes = [0]
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.name() != "postgres":
                sizes.append(process.memory_info().rss // 2**20)
    return max(sizes)
