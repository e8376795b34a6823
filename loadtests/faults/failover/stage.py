"""What both drills set up."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil

from app.local.deployment import BOLSO
from loadtests.faults.failover.clients import CARDS
from loadtests.harness.deployment import deploy
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.seed import seed_wallets
from sharding.local.region import Region, running_region


@contextmanager
def seeded_region(workers: int, size: int) -> Iterator[Region]:
    """Meanwhile the BOLSO_* variables name it."""
    with running_region(workers, size) as region, deploy(region):
        seed_wallets(CARDS)
        yield region


def start_worker(region: Region) -> psutil.Process:
    with (region.folder / "worker.log").open("ab") as log:
        return psutil.Process(region.children.start([*BOLSO, "worker"], stdout=log, stderr=log).pid)


def run_command(*arguments: str) -> dict[str, Any]:
    """What it found, whether or not that made it fail."""
    done = subprocess.run([*BOLSO, *arguments, "--json"], capture_output=True, text=True)
    if not done.stdout:
        raise BenchmarkError(f"`bolso {arguments[0]}` failed. {done.stderr[-1000:]}")
    return dict(json.loads(done.stdout))
