"""What cardholders do. A suite's `mix` gives each public method here its share of the arrivals."""

import random
from collections import deque
from itertools import count
from typing import Any

import gevent  # type: ignore[import-untyped]

from app.local.company import seeded_wallet
from app.platform.ids import WALLET
from loadtests.harness.workload import CENTAVOS, UNAFFORDABLE, pick_merchant
from loadtests.runs.messages import RunSetup
from loadtests.runs.sender import Arrival, Message, Sender

# Restaurants, groceries, bakeries, rides, pharmacies, and a shop that only `free` pays for.
MCCS = {"5812": 45, "5814": 15, "5411": 20, "5462": 8, "4121": 6, "5912": 4, "5999": 2}
# Log-normal, around R$ 33.
AMOUNT_MU, AMOUNT_SIGMA = 8.1, 0.6
# The ledger keeps a wallet for each unknown card, so there are only a few.
UNKNOWN_CARDS = 100
REMEMBERED_SALES = 10_000
REPEATS = 3
# The shortest ends before the API has read the request, and the longest after it has answered.
HANG_UP_SECONDS = (0.0005, 0.01)
LATE_ORIGINAL_SHARE = 0.3

_mccs = [mcc for mcc, weight in MCCS.items() for _ in range(weight)]


class Traffic:
    def __init__(
        self,
        setup: RunSetup,
        generator: int,
        sender: Sender,
        hot_merchant: float,
        hot_wallet: float,
    ) -> None:
        self._setup, self._sender = setup, sender
        self._hot_merchant, self._hot_wallet = hot_merchant, hot_wallet
        self._ids = (f"{setup.run}-{generator}-{number}" for number in count(1))
        self._holds: deque[Message] = deque(maxlen=REMEMBERED_SALES)
        self._purchases: deque[Message] = deque(maxlen=REMEMBERED_SALES)

    def purchase(self, arrival: Arrival) -> None:
        if self._sender.send("purchase", arrival, sale := self._sale()):
            self._purchases.append(sale)

    def hold(self, arrival: Arrival) -> None:
        sale = self._sale(capture=False)
        sale.charged, sale.held = 0, sale.body["amount"]
        if self._sender.send("hold", arrival, sale):
            self._holds.append(sale)

    def capture(self, arrival: Arrival) -> None:
        if not self._holds:
            return self.hold(arrival)
        hold = self._holds.popleft()
        amount = random.randint((hold.held + 1) // 2, hold.held)
        capture = self._follow_up("/v1/captures", hold, amount, -hold.held)
        self._sender.send("capture", arrival, capture)

    def refund(self, arrival: Arrival) -> None:
        if not self._purchases:
            return self.purchase(arrival)
        sale = self._purchases.popleft()
        refund = self._follow_up("/v1/refunds", sale, -random.randint(1, sale.body["amount"]))
        self._sender.send("refund", arrival, refund)

    def decline(self, arrival: Arrival) -> None:
        sale = self._sale(amount=UNAFFORDABLE)
        sale.expected = ("insufficient_funds",)
        if random.random() < 0.1:
            sale.body["card_token"] = f"unknown-{self._setup.company}-{sale.card % UNKNOWN_CARDS}"
            sale.expected = ("unknown_card",)
        self._sender.send("decline", arrival, sale)

    def balance(self, arrival: Arrival) -> None:
        self._sender.read("balance", arrival, f"{self._wallet_path()}/balances")

    def statement(self, arrival: Arrival) -> None:
        self._sender.read("statement", arrival, f"{self._wallet_path()}/statement?limit=10")

    def repeat(self, arrival: Arrival) -> None:
        """A purchase times out, and several copies follow at once."""
        sale = self._timed_out_sale()
        self._at_once(arrival, [("repeat", sale)] * REPEATS)

    def reversal(self, arrival: Arrival) -> None:
        """A purchase times out and is reversed twice. A late copy of it may race the reversals."""
        sale = self._timed_out_sale()
        messages = [("reversal", self._follow_up("/v1/reversals", sale, None))] * 2
        if random.random() < LATE_ORIGINAL_SHARE:
            sale.expected = (None, "already_reversed")
            messages.insert(random.randrange(3), ("late original", sale))
        self._at_once(arrival, messages)

    def _timed_out_sale(self) -> Message:
        self._sender.send_and_hang_up(sale := self._sale(), random.uniform(*HANG_UP_SECONDS))
        return sale

    def _at_once(self, arrival: Arrival, messages: list[tuple[str, Message]]) -> None:
        sends = [gevent.spawn(self._sender.send, kind, arrival, m) for kind, m in messages]
        gevent.joinall(sends, raise_error=True)

    def _card(self) -> int:
        return 1 if random.random() < self._hot_wallet else random.randint(1, self._setup.cards)

    def _wallet_path(self) -> str:
        return f"/v1/wallets/{WALLET.format(seeded_wallet(self._setup.company, self._card()))}"

    def _sale(self, **fields: Any) -> Message:
        card = self._card()
        merchant = 1 if random.random() < self._hot_merchant else pick_merchant()
        usual = 1 + int(random.lognormvariate(AMOUNT_MU, AMOUNT_SIGMA))
        body = {
            "external_id": next(self._ids),
            "card_token": f"{self._setup.company}-{card}",
            # Real prices would empty the hot wallet within a minute.
            "amount": CENTAVOS if self._hot_wallet and card == 1 else usual,
            "mcc": random.choice(_mccs),
            "merchant_id": f"merchant-{merchant}",
            **fields,
        }
        return Message("/v1/authorizations", card, body, body["amount"])

    def _follow_up(self, path: str, sale: Message, charged: int | None, held: int = 0) -> Message:
        body = {
            "external_id": next(self._ids),
            "card_token": sale.body["card_token"],
            "original_external_id": sale.body["external_id"],
        }
        if charged:
            body |= {name: sale.body[name] for name in ("mcc", "merchant_id")}
            body["amount"] = abs(charged)
        return Message(path, sale.card, body, charged, held)
