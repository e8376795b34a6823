"""Deployments for load tools, which find their ledger through the BOLSO_* variables."""

import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO

from pydantic import HttpUrl

from app.local.deployment import Deployment, ledger_settings
from app.platform.server.accepting import allow_many_sockets
from loadtests.harness.errors import BenchmarkError
from schema.migrate import migrate
from sharding.local.children import Children
from sharding.local.cluster import LocalCluster
from sharding.local.region import Region

# Only these settings of the user's reach a new ledger. With others, its events could go to a real
# sink.
TUNING = (
    *("METRICS", "LOG_DECISIONS", "POSTGRES_BIN", "ROUTE"),
    *("QUEUE_SIZE", "TIMEOUT_SECONDS", "CARD_CACHE_SIZE", "JOB_SHARE"),
)
STALL_SECONDS = 180


@contextmanager
def deploy(
    servers: LocalCluster | Region, keep: Collection[str] = TUNING, **settings: str
) -> Iterator[Deployment]:
    """Migrates running servers, and points this process's variables at them until the end."""
    allow_many_sockets()
    migrate(servers.admin_url, servers.service_url)
    before = dict(os.environ)
    for name in before:
        if name.startswith(("BOLSO_", "OTEL_")) and name.removeprefix("BOLSO_") not in keep:
            del os.environ[name]
    if isinstance(servers, LocalCluster):
        os.environ["BOLSO_SPARE_NODES"] = ",".join(servers.spare_nodes())
    os.environ.update(ledger_settings(servers, servers.folder) | settings)
    try:
        yield Deployment(servers.folder, servers.children, os.environ)
    finally:
        os.environ.clear()
        os.environ.update(before)


@contextmanager
def extra_processes(output: TextIO | None = None) -> Iterator[Deployment]:
    """For more processes on the ledger that the variables name. They stop at the end."""
    with TemporaryDirectory(prefix="bolso-load-") as name:
        folder = Path(name)
        children = Children(folder)
        with children.owned():
            # They run in this directory, since a variable may hold a relative path.
            yield Deployment(folder, children, os.environ, output, Path.cwd())


@contextmanager
def extra_api(
    processes: int = 1, output: TextIO | None = None, **settings: str
) -> Iterator[HttpUrl]:
    with extra_processes(output) as extra:
        yield HttpUrl(extra.start_api(processes, **settings).url)


def wait_until_drained(backlog: Callable[[], object], what: str) -> None:
    """Waits until `backlog` returns something false, for as long as its result keeps changing."""
    last, deadline = None, 0.0
    while left := backlog():
        if left != last:
            last, deadline = left, time.monotonic() + STALL_SECONDS
        elif time.monotonic() > deadline:
            raise BenchmarkError(f"Gave up after {STALL_SECONDS} s of waiting until {what}.")
        time.sleep(0.5)
