"""The work that the monitor does to the system in the middle of a run."""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from threading import Event

from pydantic import HttpUrl

from app.local.company import seeded_wallet
from app.operations.cluster.ledger import connect_to_coordinator
from app.platform.ids import EMPLOYER, WALLET
from loadtests.harness.client import ApiClient
from loadtests.harness.database import connect_to_ledger, required_admin_url, shard_changes
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.programs import run_bolso
from loadtests.reports.page import Interval
from loadtests.runs.messages import RunSetup
from sharding.cluster.coordinator import parse_node

# Centavos for each cardholder. Each pocket has its own order.
PAY = {"meal": 80_000, "food": 60_000}
ITEMS_PER_ORDER = 50_000
STALLED_SECONDS = 60

# It yields what it has done, in seconds since the epoch. The event tells it to stop early.
Work = Callable[[Event], Iterator[Interval]]

_CREDITS = """
    SELECT count(*), count(DISTINCT wallet_id), coalesce(sum(amount), 0)
    FROM ledger_events WHERE type = 'funding' AND external_id ^@ %s
"""


def prepare_background(setup: RunSetup) -> Work:
    """Fails before any load is sent, if the work can't be done."""
    if setup.options.background == "rebalance":
        admin_url = required_admin_url(f"The {setup.options.suite} suite")
        return partial(_rebalance, admin_url, _empty_spare_node(admin_url))
    return partial(_payday, setup)


def _payday(setup: RunSetup, stop: Event) -> Iterator[Interval]:
    employer = f"/v1/employers/{EMPLOYER.format(EMPLOYER.derive(setup.company))}"
    cards = range(1, min(setup.cards, ITEMS_PER_ORDER) + 1)
    wallets = [WALLET.format(seeded_wallet(setup.company, card)) for card in cards]
    with ApiClient(HttpUrl(setup.api), subject="load-payroll") as api:
        for pocket, amount in PAY.items():
            began, name = time.time(), {"external_id": f"payday-{setup.run}-{pocket}"}
            items = [{"wallet_id": one, "pocket": pocket, "amount": amount} for one in wallets]
            api.call("POST", f"{employer}/deposits", name | {"amount": amount * len(items)})
            order = api.call("POST", f"{employer}/funding-orders", name | {"items": items})["id"]
            credited, deadline = -1, 0.0
            while credited < amount * len(items):
                if stop.wait(0.5):
                    return
                state = api.call("GET", f"{employer}/funding-orders/{order}")
                if state["credited"] > credited:
                    credited, deadline = state["credited"], time.monotonic() + STALLED_SECONDS
                elif time.monotonic() > deadline:
                    raise BenchmarkError(
                        f"Order {order} stood still for {STALLED_SECONDS} s. "
                        "Is `bolso worker` running?"
                    )
            yield Interval(f"{len(wallets):,} {pocket} credits", began, time.time())
            _check_credits(order, len(wallets), amount)


def _check_credits(order: str, wallets: int, amount: int) -> None:
    with connect_to_ledger() as ledger:
        [(count, reached, total)] = ledger.execute(_CREDITS, [order])
    if (count, reached, total) != (wallets, wallets, wallets * amount):
        raise BenchmarkError(
            f"Order {order} is for {wallets:,} wallets and {wallets * amount:,} centavos. The "
            f"ledger has {count:,} credits to {reached:,} wallets, for {total:,} centavos."
        )


def _empty_spare_node(admin_url: str) -> str:
    with connect_to_coordinator(admin_url) as coordinator:
        if not coordinator.is_distributed():
            raise BenchmarkError("Plain PostgreSQL has no shards to rebalance.")
        in_use = {shard.node for shard in coordinator.shards()}
    for node in os.environ.get("BOLSO_SPARE_NODES", "").split(","):
        if node and parse_node(node) not in in_use:
            return node
    raise BenchmarkError(
        "Name a node that has no shards in BOLSO_SPARE_NODES, as `bolso dev --spare 1` does. "
        "`bolso cluster drain` empties a node that an earlier run filled."
    )


def _rebalance(admin_url: str, node: str, stop: Event) -> Iterator[Interval]:
    began = time.time()
    run_bolso("cluster", "add-node", node, "--yes", stop=stop)
    yield Interval(f"add {node}", began, time.time())
    try:
        run_bolso("cluster", "rebalance", "--by=count", "--yes", stop=stop)
    finally:
        for change in shard_changes(admin_url, began):
            yield Interval(f"move {change.shard_id}", change.began, change.ended or time.time())
