"""The rows for the commands that run Bolso, and that look after its cluster and its events."""

import statistics
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from app.platform.ids import WALLET
from loadtests.benchmarks.breadth.cases import Case, command_case
from loadtests.benchmarks.breadth.inputs import Inputs
from loadtests.benchmarks.breadth.ledger import Figure, RunningLedger
from loadtests.benchmarks.breadth.population import EVENTS_TO_ENROL
from loadtests.harness.webhook import webhook_sink
from sharding.local.ports import HOST

SINK = "webhook"
HELP_RUNS = 5

_PARK = """
    INSERT INTO outbox (wallet_id, sequence, created_at, sink, attempts, retry_at, refusal)
    VALUES (%s, %s, now(), %s, 1, 'infinity', 'Benchmark')
"""


def _help(ledger: RunningLedger) -> Iterator[Figure]:
    yield Figure(statistics.median(ledger.bolso("--help")[0].value for _ in range(HELP_RUNS)))


def _serve(ledger: RunningLedger) -> Iterator[Figure]:
    began = time.perf_counter()
    api = ledger.deployment.start_api()
    yield Figure.since(began)
    api.stop()


def _grow_and_shrink(ledger: RunningLedger) -> Iterator[Figure]:
    spare, events = f"{HOST}:{ledger.cluster.servers[-1].port}", ledger.events()
    yield ledger.bolso("cluster", "add-node", spare, "--yes")[0]
    yield replace(ledger.bolso("cluster", "rebalance", "--yes")[0], work=events)
    yield replace(ledger.bolso("cluster", "drain", spare, "--yes")[0], work=events)
    yield ledger.bolso("cluster", "remove-node", spare, "--yes")[0]


def _back_up(ledger: RunningLedger) -> Iterator[Figure]:
    events = ledger.events()
    with TemporaryDirectory(dir=ledger.scratch) as folder:
        backup, copy = Path(folder, "backup"), Path(folder, "copy")
        for arguments in (("backup", backup), ("restore", backup, copy)):
            yield replace(ledger.bolso("cluster", *arguments, "--yes")[0], work=events)


def _events(ledger: RunningLedger) -> Iterator[Figure]:
    with webhook_sink() as sink:

        def timed(*arguments: object) -> Figure:
            return ledger.bolso("events", *arguments, settings=sink)[0]

        yield timed("register")
        try:
            inputs, since = Inputs(ledger), datetime.now(UTC)
            [(number,)] = ledger.admin.execute("SELECT sink FROM sinks WHERE removed_at IS NULL")
            ledger.admin.execute(_PARK, [WALLET.parse(inputs.wallet_id), EVENTS_TO_ENROL, number])
            inputs.authorized()
            yield timed("status")
            yield timed("parked")
            yield timed("skip", SINK, inputs.transaction_id)
            yield timed("resend", SINK, "--all")
            yield timed("replay", f"--wallet={inputs.wallet_id}")
            yield timed("replay", f"--since={since:%Y-%m-%dT%H:%M:%S%z}")
        finally:
            removed = timed("remove", SINK, "--yes")
        yield removed


_EVENTS = (
    *("register", "status", "parked", "skip", "resend"),
    *("replay, one wallet", "replay, the last seconds", "remove"),
)
_CHANGES = ("add-node", "rebalance", "drain", "remove-node")

OPERATIONS = [
    Case("commands", ("bolso --help",), _help),
    Case("commands", ("bolso serve, until ready",), _serve),
    command_case("bolso migrate, with nothing to do"),
    command_case("bolso token", "--role=auditor", "--subject=load"),
    command_case("bolso actor", "load"),
    command_case("bolso keys", "{scratch}/keys"),
    command_case("bolso events schema"),
    Case("commands", tuple(f"bolso events {name}" for name in _EVENTS), _events),
    command_case("bolso cluster status, watching for 1 s", "--seconds=1"),
    command_case("bolso cluster doctor"),
    command_case("bolso cluster locate", "{wallet_id}", needs_citus=True),
    # A split can't be undone, and the ledger is kept. `bolso load drill` times the real changes.
    command_case("bolso cluster isolate, the plan", "{wallet_id}", "--dry-run", needs_citus=True),
    command_case("bolso cluster split, the plan", "{shard_id}", "--dry-run", needs_citus=True),
    command_case("bolso cluster restore-point", "--yes"),
    Case("backup", ("bolso cluster backup", "bolso cluster restore"), _back_up),
    Case("moves", tuple(f"bolso cluster {n}" for n in _CHANGES), _grow_and_shrink, True),
]
