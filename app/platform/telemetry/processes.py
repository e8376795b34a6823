"""Merges the metrics of a server's processes into one set."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import prometheus_client
import psutil
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead
from prometheus_client.registry import Collector

# prometheus_client reads this variable on import, and then keeps its metrics in files in that
# folder.
FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
# This folder is in memory, and is writable even in a read-only container.
SHARED_MEMORY = "/dev/shm"

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]


@contextmanager
def shared_metrics() -> Iterator[None]:
    """Makes the processes that start inside this context share their metrics."""
    parent = SHARED_MEMORY if os.access(SHARED_MEMORY, os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="bolso-metrics-", dir=parent) as folder:
        os.environ[FOLDER_VARIABLE] = folder
        try:
            yield
        finally:
            del os.environ[FOLDER_VARIABLE]


def metrics_of_all_processes() -> Collector:
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        return prometheus_client.REGISTRY
    # A dead process's counters are kept, so that no sum decreases. Its gauges are removed.
    for path in Path(folder).glob("gauge_live*.db"):
        if not psutil.pid_exists(pid := int(path.stem.rpartition("_")[2])):
            with suppress(FileNotFoundError):
                mark_process_dead(pid)  # type: ignore[no-untyped-call]
    return MultiProcessCollector(None)  # type: ignore[no-untyped-call]


def serve_metrics(host: str, port: int) -> None:
    """Serves metrics from a thread, for a process that has no API."""
    try:
        prometheus_client.start_http_server(port, host)
    except OSError as error:
        raise OSError(f"Metrics can't be served on {host}:{port}: {error.strerror}.") from None
