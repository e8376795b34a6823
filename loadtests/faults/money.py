"""Checks the saved ledger against what the clients sent and were told, and what the sink got."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter

from loadtests.faults.findings import Findings, Promise
from loadtests.faults.history import CampaignHistory, Delivery, Operation, StoredEvent
from loadtests.faults.replay import PREFUNDED, Credits, WalletReplay


class MoneyCheck:
    def __init__(
        self, history: CampaignHistory, operations: list[Operation], findings: Findings
    ) -> None:
        self.events = self.repeated_deliveries = 0
        self._history, self._findings = history, findings
        self._by_wallet: defaultdict[str, list[Operation]] = defaultdict(list)
        self._owed: Credits = defaultdict(list)
        self._cut_offs: list[float] = []
        for operation in operations:
            self._by_wallet[operation.wallet or operation.name].append(operation)
            if operation.verb == "settle" and operation.status == 202:
                self._cut_offs.append(float(operation.step.split()[1]))
            for wallet, pocket, amount in operation.items if operation.status == 202 else ():
                self._owed[operation.name, wallet, amount].append(pocket)
        self._accounts: Counter[str] = Counter()
        # By merchant: what the model says that it had earned at each cut-off, and its payouts.
        self._earned: defaultdict[str, Counter[float]] = defaultdict(Counter)
        self._payouts: defaultdict[str, list[int]] = defaultdict(list)

    def run(self) -> None:
        add = self._findings.add
        self._undelivered = self._first_arrivals(self._history.deliveries)
        projections = {row.wallet: row[1:] for row in self._history.wallets}
        for wallet, rows in groupby(self._history.events, attrgetter("wallet")):
            events = list(rows)
            self._check_legs(events)
            if projections.pop(wallet, None) != (events[-1].sequence, events[-1].balances):
                add(Promise.BALANCE, f"The row of wallet {wallet} differs from its events")
            if events[0].type == "settlement":
                self._payouts[events[0].merchant_id or ""] = [
                    event.legs[f"merchant:{event.merchant_id}:payable"] for event in events
                ]
            else:
                self._replay(events)
        for wallet in projections:
            add(Promise.BALANCE, f"Wallet {wallet} has no events")
        for operations in self._by_wallet.values():
            WalletReplay(operations, self._owed, self._findings).finish()
        for (order, wallet, _), pockets in self._owed.items():
            if pockets:
                add(Promise.ONCE, f"{order} was accepted, and never credited {wallet}")
        for account, amount in self._accounts.items():
            if amount and account.startswith("in_transit:"):
                add(Promise.BALANCE, f"{account} is left with {amount}")
        for event_id in self._undelivered:
            add(Promise.DELIVERED, f"The sink got {event_id}, which is not in the ledger")
        self._check_payouts()

    def _first_arrivals(self, deliveries: Iterable[Delivery]) -> dict[str, str]:
        hashes: dict[str, str] = {}
        highest: Counter[str] = Counter()
        for event_id, digest in deliveries:
            if event_id in hashes:
                self.repeated_deliveries += 1
            else:
                wallet, _, sequence = event_id.rpartition("_")
                if int(sequence) < highest[wallet]:
                    self._findings.add(Promise.DELIVERED, f"{event_id} came after a later event")
                highest[wallet] = int(sequence)
            if hashes.setdefault(event_id, digest) != digest:
                self._findings.add(Promise.DELIVERED, f"{event_id} came in two forms")
        return hashes

    def _check_legs(self, events: list[StoredEvent]) -> None:
        add, balances = self._findings.add, Counter[str]()
        for sequence, event in enumerate(events, 1):
            self.events += 1
            for account, amount in event.legs.items():
                self._accounts[account] += amount
                if account.startswith("pocket:") or account == PREFUNDED:
                    name = account.removeprefix("pocket:").removesuffix(":available")
                    balances[name] += amount if name.endswith(":owed") else -amount
            if min(balances.values(), default=0) < 0:
                add(Promise.OVERDRAFT, f"{event.id} left {dict(balances)}")
            if sum(event.legs.values()) or +balances != event.balances:
                add(Promise.BALANCE, f"The legs of {event.id} don't add up: {event.legs}")
                balances = Counter(event.balances)
            if event.sequence != sequence:
                add(Promise.BALANCE, f"{event.id} is its wallet's event number {sequence}")
            if self._undelivered.pop(event.id, None) != event.hash:
                add(Promise.DELIVERED, f"{event.id} never came")

    def _replay(self, events: list[StoredEvent]) -> None:
        operations = self._by_wallet.pop(events[0].wallet, None)
        operations = operations or self._by_wallet.pop(events[0].external_id or "", [])
        replay = WalletReplay(operations, self._owed, self._findings)
        # A wallet buys from one merchant only.
        merchant = next((event.merchant_id for event in events if event.merchant_id), "")
        for event in events:
            before = replay.model.books["shop"]
            replay.step(event)
            if earned := replay.model.books["shop"] - before:
                for cut_off in self._cut_offs:
                    self._earned[merchant][cut_off] += earned * (event.at < cut_off)
        replay.finish()

    def _check_payouts(self) -> None:
        """A cut-off may have no payout of its own, if a later settlement ran first."""
        for merchant in self._earned.keys() | self._payouts.keys():
            earned, paid = self._earned[merchant], 0
            for payout in self._payouts[merchant]:
                paid += payout
                if paid not in earned.values():
                    words = f"{merchant} was paid {paid} in all, which it had earned at no cut-off"
                    self._findings.add(Promise.SETTLED, words)
            if paid < (due := earned[max(self._cut_offs, default=0)]):
                self._findings.add(Promise.SETTLED, f"{merchant} was paid {paid} of {due}")
