"""`bolso load drill`: grows, splits and shrinks the cluster while purchases run."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event
from typing import Any

import msgspec

from app.local.company import seeded_wallet
from app.operations.cluster.ledger import connect_to_coordinator
from app.platform.ids import WALLET
from loadtests.benchmarks.purchases import Purchases, Say
from loadtests.harness import seed
from loadtests.harness.database import (
    required_admin_url,
    shard_changes,
)
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.generator import Timings, send_until
from loadtests.harness.percentiles import Latencies
from loadtests.harness.programs import run_bolso
from sharding.cluster.coordinator import parse_node
from sharding.connections import connect, url_of_node
from sharding.hashing import uuid_hash

PEAK_SECONDS = 10
CALM_SECONDS = 5

# Calls that the API sent to the wrong node, and Citus forwarded. The last condition leaves out the
# jobs that read all wallets.
_FORWARDED = """
    SELECT extract(epoch FROM query_start) AS at FROM pg_stat_activity
    WHERE application_name ^@ 'citus_internal' AND usename <> current_user
        AND query ~ 'commit_wallets|load_wallets|wallets_[0-9]'
        AND query !~ 'balance_snapshots|count\\('
"""


class DrillReport(msgspec.Struct):
    per_second: int
    seconds: int
    shards_changed: int
    approvals_checked: int
    # For the whole run, for each command, and by whether a wallet's shard was being changed.
    latencies: dict[str, Latencies]
    # The longest that calls still went to the old node after a step.
    misrouted_seconds: float


def drill(spares: list[str], rate: float | None, say: Say) -> DrillReport:
    if not spares:
        raise BenchmarkError(
            "Name spare nodes in BOLSO_SPARE_NODES, as `bolso dev --spare 2` does."
        )
    url, stop = required_admin_url("The drill"), Event()
    purchases = Purchases.at_named_api(say)
    purchases.warm_up()
    rate = rate or purchases.at_full_rate(PEAK_SECONDS) / 2

    with ThreadPoolExecutor() as threads:
        forwarded = threads.submit(_watch_forwarding, url, spares, stop)
        changing = threads.submit(_change, spares, stop, say)
        try:
            timings = send_until(purchases.api, seed.NAME, purchases.cards, rate, changing.done)
        finally:
            stop.set()
    spans = changing.result()

    purchases.tallies.append(timings.tally)
    purchases.check_books()
    changes = shard_changes(url, timings.started)
    ends = [change.ended for change in changes]
    lags = [at - max(e for e in ends if e <= at) for at in forwarded.result() if at >= ends[0]]
    return DrillReport(
        per_second=round(rate),
        seconds=round(max(timings.arrivals)[0]),
        shards_changed=len(changes),
        approvals_checked=timings.tally.approved,
        latencies=_latencies(timings, spans, changes),
        misrouted_seconds=round(max(lags, default=0), 2),
    )


def _change(spares: list[str], stop: Event, say: Say) -> dict[str, tuple[float, float]]:
    """Returns when each kind of command began and ended."""
    spans: dict[str, tuple[float, float]] = {}

    def run(*arguments: str) -> dict[str, object]:
        began = spans.get(arguments[0], [time.time()])[0]
        say(" ".join(["bolso", "cluster", *arguments]))
        result = run_bolso("cluster", *arguments, stop=stop)
        spans[arguments[0]] = began, time.time()
        return result

    began = time.time()
    stop.wait(CALM_SECONDS)
    spans["before"] = began, time.time()
    for node in spares:
        run("add-node", node, "--yes")
    run("rebalance", "--by=count", "--yes")
    first, second = (WALLET.format(seeded_wallet(seed.NAME, card)) for card in (1, 2))
    run("split", str(run("locate", first)["shard_id"]), "--yes")
    run("isolate", second, "--yes")
    for node in spares:
        run("drain", node, "--yes")
    for node in spares:
        run("remove-node", node, "--yes")
    del spans["locate"]
    return spans


def _watch_forwarding(url: str, spares: list[str], stop: Event) -> set[float]:
    """Connects to each node, since the coordinator would open new connections for each query."""
    with connect_to_coordinator(url) as coordinator:
        nodes = {member.node for member in coordinator.registered_nodes()} | set(
            map(parse_node, spares)
        )
    seen: set[float] = set()
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(url_of_node(url, node))) for node in nodes]
        while not stop.wait(0.5):
            seen.update(float(at) for node in connections for (at,) in node.execute(_FORWARDED))
    return seen


def _latencies(
    timings: Timings, spans: dict[str, tuple[float, float]], changes: list[Any]
) -> dict[str, Latencies]:
    groups: dict[str, list[float]] = {
        name: [] for name in ("all", *spans, "changing shard", "other shards")
    }
    cards = {card for _, card in timings.arrivals}
    hashes = {card: uuid_hash(seeded_wallet(seed.NAME, card)) for card in cards}
    for (due, card), seconds in zip(timings.arrivals, timings.until_answered, strict=True):
        at = timings.started + due
        names = ["all", *(name for name, (began, ended) in spans.items() if began <= at < ended)]
        for _, low, high, began, ended in changes:
            if began <= at <= ended:
                names.append("changing shard" if low <= hashes[card] <= high else "other shards")
        for name in names:
            groups[name].append(seconds)
    return {name: Latencies.of_all(group) for name, group in groups.items() if group}
