"""A seeded deployment that lasts for one measurement, with a cap on each worker's CPU."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct

from app.local.deployment import BOLSO
from loadtests.harness.deployment import deploy, extra_api
from loadtests.harness.seed import seed_wallets
from sharding.connections import connect
from sharding.local.cluster import DATABASE, LocalCluster
from sharding.local.cpu_caps import cpu_caps


class Trial(Struct):
    # 0 is one plain PostgreSQL.
    workers: int
    cores: float | None
    wallets: int
    processes: int


@contextmanager
def running(trial: Trial, with_worker: bool = True, **settings: str) -> Iterator[None]:
    """Meanwhile the BOLSO_* variables name it."""
    with ExitStack() as stack:
        caps = stack.enter_context(cpu_caps()) if trial.cores else None
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="bolso-trial-")))
        cluster = LocalCluster(folder, trial.workers)
        stack.enter_context(cluster.running())
        stack.enter_context(deploy(cluster, **settings))
        seed_wallets(trial.wallets)
        if with_worker:
            cluster.children.start([*BOLSO, "worker"], stdout=sys.stderr)
        api = stack.enter_context(extra_api(trial.processes))
        os.environ["BOLSO_API_URL"] = str(api)
        for server in cluster.servers:
            # Or the work that seeding left would fall into the measurement.
            with connect(server.url(DATABASE)) as connection:
                if server is cluster.servers[0]:
                    connection.execute("VACUUM ANALYZE")
                connection.execute("CHECKPOINT")
        if caps and trial.cores:
            for server in cluster.servers[1:] or cluster.servers:
                assert server.process
                stack.enter_context(caps.capped(server.process.pid, trial.cores))
        yield
