"""A seeded deployment that lasts for one measurement."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from loadtests.harness.deployment import deploy
from loadtests.harness.seed import seed_wallets
from sharding.connections import connect
from sharding.local.cluster import DATABASE, LocalCluster
from sharding.local.cpu_caps import cpu_caps


@contextmanager
def temporary_deployment(
    workers: int, cores: float | None, wallets: int, processes: int, **settings: str
) -> Iterator[None]:
    """Meanwhile the BOLSO_* variables name it. `cores` caps each worker, or the plain server."""
    with ExitStack() as stack:
        caps = stack.enter_context(cpu_caps()) if cores else None
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="bolso-load-")))
        cluster = LocalCluster(folder, workers)
        stack.enter_context(cluster.running())
        deployment = stack.enter_context(deploy(cluster, **settings))
        seed_wallets(wallets)
        deployment.start_worker()
        os.environ["BOLSO_API_URL"] = deployment.start_api(processes).url
        # Without this, the work that seeding left would fall into the measurement.
        for server in cluster.servers:
            with connect(server.url(DATABASE)) as connection:
                if server is cluster.servers[0]:
                    connection.execute("VACUUM ANALYZE")
                connection.execute("CHECKPOINT")
        if caps and cores:
            for server in cluster.servers[1:] or cluster.servers:
                assert server.process
                stack.enter_context(caps.capped(server.process.pid, cores))
        yield
