"""What the write path reports about a batch."""

import time

from prometheus_client import Counter, Histogram

from app.ledger.commands import Command
from app.platform.answers import Answer
from app.platform.telemetry.histograms import SECONDS, observe_all
from app.platform.telemetry.settings import telemetry_settings
from app.platform.telemetry.tracing import past_span
from sharding.batching import BATCH_SIZE, Job

SIZE = Histogram(
    "bolso_batch_size", "Commands in a batch.", buckets=(1, 2, 5, 10, 25, 50, 100, BATCH_SIZE)
)
QUEUE_WAIT = Histogram(
    "bolso_queue_wait_seconds", "How long a command waited for its batch.", buckets=SECONDS
)
_CONFLICTS = Counter("bolso_conflicts", "Times that a write had to run again.", ["kind"])
LOST_RACES, LOCK_WAITS = _CONFLICTS.labels("version"), _CONFLICTS.labels("lock")


def batch_begins(jobs: list[Job[Command, Answer]]) -> list[str]:
    """Records the batch's size and waits. Returns the trace contexts of its traced jobs."""
    now, traceparents = time.perf_counter(), []
    if telemetry_settings().metrics:
        SIZE.observe(len(jobs))
        observe_all(QUEUE_WAIT, [now - job.queued_at for job in jobs])
    for job in jobs:
        if traceparent := job.item.origin.traceparent:
            past_span("queue", traceparent, time.perf_counter() - job.queued_at)
            traceparents.append(traceparent)
    return traceparents
