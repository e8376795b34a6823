"""The rows for the commands that run Bolso, and that look after its cluster and its events."""

import base64
import secrets
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

from app.platform.ids import WALLET
from loadtests.benchmarks.breadth.bench import Bench, Figure, Scenario
from loadtests.benchmarks.breadth.picks import Pick
from loadtests.harness.deployment import extra_api
from sharding.local.ports import HOST

SINK = "webhook"
HELP_RUNS = 5

_PARK = """
    INSERT INTO outbox (wallet_id, sequence, created_at, sink, attempts, retry_at, refusal)
    VALUES (%s, %s, now(), %s, 1, 'infinity', 'Benchmark')
"""


def _command(name: str, *arguments: str, needs_citus: bool = False) -> Scenario:
    def measure(bench: Bench) -> Iterator[Figure]:
        pick, words = Pick(bench), name.partition(",")[0].split()[1:]
        given = (word.format(wallet=pick.wallet_id, scratch=bench.scratch) for word in arguments)
        yield bench.bolso(*words, *given).figure()

    return Scenario("commands", (name,), measure, needs_citus)


def _help(bench: Bench) -> Iterator[Figure]:
    seconds = statistics.median(bench.bolso("--help").seconds for _ in range(HELP_RUNS))
    yield Figure(round(seconds * 1000))


def _serve(_: Bench) -> Iterator[Figure]:
    began = time.monotonic()
    with extra_api():
        yield Figure(round((time.monotonic() - began) * 1000))


def _plan_split(bench: Bench) -> Iterator[Figure]:
    shard = bench.bolso("cluster", "locate", Pick(bench).wallet_id, "--json").json["shard_id"]
    yield bench.bolso("cluster", "split", shard, "--dry-run").figure()


def _grow_and_shrink(bench: Bench) -> Iterator[Figure]:
    spare = f"{HOST}:{bench.ledger.cluster.servers[-1].port}"
    events = bench.events()
    yield bench.bolso("cluster", "add-node", spare, "--yes").figure()
    yield bench.bolso("cluster", "rebalance", "--yes").figure(events)
    yield bench.bolso("cluster", "drain", spare, "--yes").figure(events)
    yield bench.bolso("cluster", "remove-node", spare, "--yes").figure()


def _back_up(bench: Bench) -> Iterator[Figure]:
    events = bench.events()
    with TemporaryDirectory(dir=bench.scratch) as folder:
        backup, copy = Path(folder, "backup"), Path(folder, "copy")
        yield bench.bolso("cluster", "backup", backup, "--yes").figure(events)
        yield bench.bolso("cluster", "restore", backup, copy, "--yes").figure(events)


class _Consumer(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(204)
        self.end_headers()


@contextmanager
def _webhook() -> Iterator[dict[str, str]]:
    with ThreadingHTTPServer((HOST, 0), _Consumer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield {
                "BOLSO_WEBHOOK_URL": f"http://{HOST}:{server.server_port}/",
                "BOLSO_WEBHOOK_SECRET": base64.b64encode(secrets.token_bytes(32)).decode(),
            }
        finally:
            server.shutdown()


def _events(bench: Bench) -> Iterator[Figure]:
    with _webhook() as sink:

        def timed(*arguments: object) -> Figure:
            return bench.bolso("events", *arguments, settings=sink).figure()

        yield timed("register")
        try:
            pick, since = Pick(bench), datetime.now(UTC)
            [(number,)] = bench.admin.execute("SELECT sink FROM sinks WHERE removed_at IS NULL")
            sequence = int(pick.transaction_id.rpartition("_")[2])
            bench.admin.execute(_PARK, [WALLET.parse(pick.wallet_id), sequence, number])
            pick.authorized()
            yield timed("status")
            yield timed("parked")
            yield timed("skip", SINK, pick.transaction_id)
            yield timed("resend", SINK, "--all")
            yield timed("replay", f"--wallet={pick.wallet_id}")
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
    Scenario("commands", ("bolso --help",), _help),
    Scenario("commands", ("bolso serve, until ready",), _serve),
    _command("bolso migrate, with nothing to do"),
    _command("bolso token", "--role=auditor", "--subject=load"),
    _command("bolso actor", "load"),
    _command("bolso keys", "{scratch}/keys"),
    _command("bolso events schema"),
    Scenario("commands", tuple(f"bolso events {name}" for name in _EVENTS), _events),
    _command("bolso cluster status, watching for 1 s", "--seconds=1"),
    _command("bolso cluster doctor"),
    _command("bolso cluster locate", "{wallet}", needs_citus=True),
    # A kept ledger could never have these shards whole again. `bolso load drill` makes the changes.
    _command("bolso cluster isolate, the plan", "{wallet}", "--dry-run", needs_citus=True),
    Scenario("commands", ("bolso cluster split, the plan",), _plan_split, needs_citus=True),
    _command("bolso cluster restore-point", "--yes"),
    Scenario("backup", ("bolso cluster backup", "bolso cluster restore"), _back_up),
    Scenario("moves", tuple(f"bolso cluster {n}" for n in _CHANGES), _grow_and_shrink, True),
]
