"""Changes the cluster as a DBA would, and reads back when each shard moved."""

import json
import subprocess
from contextlib import suppress
from threading import Event
from typing import Any

from app.operations.cluster.ledger import connect_to_coordinator
from loadtests.scenarios import BOLSO
from loadtests.workload import BenchmarkError

_CHANGES = """
    SELECT shard_id, low, high, extract(epoch FROM started_at)::float AS began,
        extract(epoch FROM done_at)::float AS ended
    FROM shard_changes WHERE started_at > to_timestamp(%s) ORDER BY started_at
"""


def run_cluster_command(arguments: list[str], stop: Event) -> dict[str, object]:
    command = [*BOLSO, "cluster", *arguments, "--json"]
    name, pipe = f"`bolso cluster {arguments[0]}`", subprocess.PIPE
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True
    ) as process:
        while not stop.is_set():
            with suppress(subprocess.TimeoutExpired):
                output, errors = process.communicate(timeout=0.5)
                if process.returncode:
                    raise BenchmarkError(f"{name} failed: {errors[-2000:]}")
                return dict(json.loads(output))
        process.terminate()
        process.communicate()
    raise BenchmarkError(f"{name} was stopped before it had finished.")


def shard_changes(admin_url: str, since: float) -> list[Any]:
    with connect_to_coordinator(admin_url) as coordinator:
        return coordinator.rows(_CHANGES, since)
