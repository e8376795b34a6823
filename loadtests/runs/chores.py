"""What the referee does to the system in mid-run."""

import os
import time
from threading import Event
from typing import Any, NamedTuple

import httpx

from app.local.company import seeded_wallet
from app.operations.cluster.ledger import connect_to_coordinator
from app.platform.identity.callers import Role
from app.platform.identity.signer import sign_token
from app.platform.ids import EMPLOYER, WALLET
from app.platform.settings import SignerSettings
from loadtests.harness.client import TOKEN_HOURS
from loadtests.harness.database import connect_to_ledger, required_admin_url, shard_changes
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.programs import run_bolso
from loadtests.runs.protocol import Plan
from sharding.cluster.coordinator import parse_node

# Centavos for each cardholder. Each pocket has an order of its own.
PAY = {"meal": 80_000, "food": 60_000}
ITEMS_PER_ORDER = 50_000
STALLED_SECONDS = 60

_CREDITS = """
    SELECT count(*), count(DISTINCT wallet_id), coalesce(sum(amount), 0)
    FROM ledger_events WHERE type = 'funding' AND external_id ^@ %s
"""


class Span(NamedTuple):
    """In seconds since the epoch."""

    label: str
    began: float
    ended: float


class Payday:
    def __init__(self, plan: Plan) -> None:
        self.spans: list[Span] = []
        self._plan = plan

    def run(self, stop: Event) -> None:
        plan = self._plan
        token = sign_token(SignerSettings(), Role.ADMIN, "load-payroll", hours=TOKEN_HOURS)
        with httpx.Client(
            base_url=f"{plan.api}v1/employers/{EMPLOYER.format(EMPLOYER.derive(plan.company))}",
            headers={"Authorization": f"Bearer {token}"},
            timeout=STALLED_SECONDS,
            trust_env=False,
        ) as self._api:
            cards = range(1, min(plan.cards, ITEMS_PER_ORDER) + 1)
            wallets = [WALLET.format(seeded_wallet(plan.company, card)) for card in cards]
            for pocket, amount in PAY.items():
                began = time.time()
                order = self._place(wallets, pocket, amount)
                if not self._await(order, stop):
                    return
                self.spans.append(Span(f"{len(wallets):,} {pocket} credits", began, time.time()))
                _check_credits(order, len(wallets), amount)

    def _place(self, wallets: list[str], pocket: str, amount: int) -> str:
        name = {"external_id": f"payday-{self._plan.run}-{pocket}"}
        items = [{"wallet_id": wallet, "pocket": pocket, "amount": amount} for wallet in wallets]
        self._call("POST", "deposits", name | {"amount": amount * len(items)})
        return str(self._call("POST", "funding-orders", {**name, "items": items})["id"])

    def _await(self, order: str, stop: Event) -> bool:
        credited, deadline = -1, 0.0
        while not stop.wait(0.5):
            state = self._call("GET", f"funding-orders/{order}")
            if state["status"] == "completed":
                return True
            if state["credited"] > credited:
                credited, deadline = state["credited"], time.monotonic() + STALLED_SECONDS
            elif time.monotonic() > deadline:
                raise BenchmarkError(
                    f"Order {order} stood still for {STALLED_SECONDS} s. Is `bolso worker` running?"
                )
        return False

    def _call(self, method: str, path: str, body: object = None) -> Any:
        answer = self._api.request(method, path, json=body)
        if not answer.is_success:
            raise BenchmarkError(f"{method} {path} got {answer.status_code} {answer.text[:300]}")
        return answer.json()


def _check_credits(order: str, wallets: int, amount: int) -> None:
    with connect_to_ledger() as ledger:
        [(count, reached, total)] = ledger.execute(_CREDITS, [order])
    if (count, reached, total) != (wallets, wallets, wallets * amount):
        raise BenchmarkError(
            f"Order {order} is for {wallets:,} wallets and {wallets * amount:,} centavos. The "
            f"ledger has {count:,} credits to {reached:,} wallets, for {total:,} centavos."
        )


class Rebalance:
    def __init__(self, plan: Plan) -> None:
        self.spans: list[Span] = []
        self._url = url = required_admin_url(f"The {plan.brief.suite} suite")
        with connect_to_coordinator(url) as coordinator:
            if not coordinator.is_distributed():
                raise BenchmarkError("Plain PostgreSQL has no shards to rebalance.")
            full = {shard.node for shard in coordinator.shards()}
        spares = filter(None, os.environ.get("BOLSO_SPARE_NODES", "").split(","))
        if not (free := [node for node in spares if parse_node(node) not in full]):
            raise BenchmarkError(
                "Name a node that has no shards in BOLSO_SPARE_NODES, as `bolso dev --spare 1` "
                "does. `bolso cluster drain` empties one that an earlier run filled."
            )
        self._node = free[0]

    def run(self, stop: Event) -> None:
        began = time.time()
        run_bolso("cluster", "add-node", self._node, "--yes", stop=stop)
        self.spans.append(Span(f"add {self._node}", began, time.time()))
        try:
            run_bolso("cluster", "rebalance", "--by=count", "--yes", stop=stop)
        finally:
            self.spans += [
                Span(f"move {change.shard_id}", change.began, change.ended or time.time())
                for change in shard_changes(self._url, began)
            ]


CHORES: dict[str, type[Payday | Rebalance]] = {"payday": Payday, "rebalance": Rebalance}
