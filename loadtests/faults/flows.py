"""What the clients do. A flow sends its operations in turn, and many run at once on one wallet.

Wallets have little money and amounts are a few centavos, so that purchases compete for it.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from itertools import count
from random import Random
from typing import NamedTuple
from uuid import UUID

from app.cards.ids import CARD
from app.ledger.pseudonyms import Pseudonyms
from app.ledger.wallet import BOOKS_WALLET
from app.local.company import CNPJ, made_up_cpf
from loadtests.faults.client import NoAnswerError, RetryingClient
from loadtests.faults.history import Operation
from loadtests.faults.model import ROUTES
from loadtests.faults.steps import message
from sharding.hashing import uuid_hash

EMPLOYERS = 4
MERCHANTS = 20
POCKETS = ("meal", "food", "free")
# A hold there expires after a moment, and nobody captures it.
EXPIRING_PLACE = "cinema"
# This share of the flows goes to one of the first few wallets.
HOT_SHARE, HOT_WALLETS = 0.005, 3
# This share of the purchases is reversed, and not repeated, if the first try gets no answer.
IMPATIENT_SHARE = 0.3
REPEATED_SHARE = 0.03


class Cardholder(NamedTuple):
    wallet: str
    card: str
    employer: str
    merchant: str
    hash: int


class Flows:
    def __init__(self, client: RetryingClient, pseudonyms: Pseudonyms) -> None:
        self._client, self._pseudonyms = client, pseudonyms
        self._names = (f"op-{number}" for number in count(1))
        self._employees = count(1)
        self._holders: list[Cardholder] = []
        self._staff: dict[str, list[Cardholder]] = {}
        self.weights: dict[Callable[[Random], Awaitable[None]], float] = {
            self.purchase: 93,
            self.read: 2,
            self.stray_message: 2,
            self.verify_card: 1,
            self.adjust: 0.5,
            self.fund: 0.3,
            self.block: 0.2,
            self.unknown_card: 0.2,
            self.hire: 0.15,
        }

    async def open(self, random: Random, wallets: int) -> None:
        for _ in range(EMPLOYERS):
            opening = Operation(name := next(self._names), "employer")
            fields = {"external_id": name, "name": name, "cnpj": CNPJ}
            await self._client.send(opening, "POST /v1/employers", fields)
            self._staff[opening.wallet] = []
        for first in range(0, wallets, 100):
            await asyncio.gather(*(self._enrol(random) for _ in range(min(100, wallets - first))))
        for employer, staff in self._staff.items():
            await self._order(employer, [(h.wallet, p, 40) for h in staff for p in POCKETS])

    async def purchase(self, random: Random) -> None:
        if self._client.has_room_for((holder := self._pick_cardholder(random)).hash):
            await self._purchase(random, holder)

    async def read(self, random: Random) -> None:
        holder = self._pick_cardholder(random)
        path = f"GET /v1/wallets/wal_{holder.wallet}/balances"
        await self._client.send(self._operation("read", holder), path)

    async def fund(self, random: Random) -> None:
        employer = self._pick_cardholder(random).employer
        staff = random.choices(self._staff[employer], k=random.randint(1, 16))
        items = [(h.wallet, random.choice(POCKETS), random.randint(50, 350)) for h in staff]
        if random.random() < 0.05:
            await self._place(employer, [(staff[0].wallet, "meal", 10**12)])
        await self._order(employer, items)

    async def stray_message(self, random: Random) -> None:
        """A capture or a refund with no authorization before it."""
        step = random.choice(["capture {} {} first", "refund {} {} alone"])
        step = step.format(random.randint(1, 12), random.choice(list(ROUTES)))
        await self._message(
            random, self._pick_cardholder(random), f"sale-{next(self._names)}", step
        )

    async def verify_card(self, random: Random) -> None:
        await self._message(
            random, self._pick_cardholder(random), f"sale-{next(self._names)}", "buy 0"
        )

    async def adjust(self, random: Random) -> None:
        holder, amount, pocket = (
            self._pick_cardholder(random),
            random.randint(1, 12),
            random.choice(POCKETS),
        )
        operation = self._operation(f"fund {amount} {pocket}", holder)
        legs = [
            {"account": "corrections", "side": "debit", "amount": amount},
            {"account": f"pocket:{pocket}:available", "side": "credit", "amount": amount},
        ]
        fields = {"external_id": operation.name, "reason": "goodwill", "legs": legs}
        path = f"POST /v1/wallets/wal_{holder.wallet}/adjustments"
        await self._client.send(operation, path, fields)

    async def block(self, random: Random) -> None:
        holder = self._pick_cardholder(random)
        for status in ("blocked", "active"):
            path = f"PATCH /v1/cards/{holder.card}"
            await self._client.send(self._operation(status, holder), path, {"status": status})
            await asyncio.sleep(0.5)

    async def unknown_card(self, random: Random) -> None:
        card = next(self._names)
        nobody = Cardholder("", card, "", "merchant-0", uuid_hash(CARD.derive(card)))
        await self._message(random, nobody, f"sale-{card}", "buy 1")

    async def hire(self, random: Random) -> None:
        """No process has seen the new card when it is first used."""
        await self._purchase(random, await self._enrol(random))

    async def settle(self) -> None:
        until, needs = time.time(), (uuid_hash(BOOKS_WALLET),)
        operation = Operation(
            next(self._names), f"settle {until:.6f}", str(BOOKS_WALLET), "", needs
        )
        fields = {"external_id": operation.name, "until": datetime.fromtimestamp(until, UTC)}
        await self._client.send(operation, "POST /v1/settlements", fields)

    async def _purchase(self, random: Random, holder: Cardholder) -> None:
        hold, place = random.random() < 0.25, random.choice(["", "", "", *ROUTES])
        purchase = f"{'hold' if hold else 'sale'}-{next(self._names)}"
        partial = "partial" * (random.random() < 0.2)
        first = f"{'hold' if hold else 'buy'} {random.randint(1, 12)} {place} {partial}"
        later = [] if hold and place == EXPIRING_PLACE else _follow_ups(random, hold, place)
        once = random.random() < IMPATIENT_SHARE
        try:
            if (await self._message(random, holder, purchase, first, once)).status != 201:
                return
        except NoAnswerError:
            later = ["reverse"]
        for step in later:
            await self._message(random, holder, purchase, step)

    async def _message(
        self, random: Random, holder: Cardholder, purchase: str, step: str, once: bool = False
    ) -> Operation:
        endpoint, fields = message(step, purchase, next(self._names))
        fields["card_token"] = holder.card
        if endpoint in ("authorizations", "captures", "refunds"):
            fields = {"mcc": "5812", "merchant_id": holder.merchant, **fields}

        def operation(step: str) -> Operation:
            name = str(fields["external_id"])
            return Operation(name, step, holder.wallet, purchase, (holder.hash,))

        path, first, draw = f"POST /v1/{endpoint}", operation(step), random.random()
        if draw < REPEATED_SHARE and not once:
            # Two copies race, as when a gateway doubles a message.
            copies = (self._client.send(copy, path, fields) for copy in (first, operation(step)))
            await asyncio.gather(*copies)
        else:
            await self._client.send(first, path, fields, once)
        if draw > 1 - REPEATED_SHARE / 3:
            await self._client.send(operation("conflict"), path, fields | {"amount": 99})
        return first

    async def _enrol(self, random: Random) -> Cardholder:
        employer, number = random.choice(list(self._staff)), next(self._employees)
        name, card = next(self._names), f"card-{number}"
        hashed = uuid_hash(self._pseudonyms.wallet_id(UUID(employer), name))
        opening = Operation(name, "enrol", needs=(hashed, uuid_hash(UUID(employer))))
        fields = {"external_id": name, "employer_id": f"emp_{employer}", "name": name}
        await self._client.send(opening, "POST /v1/wallets", fields | {"cpf": made_up_cpf(number)})
        holder = Cardholder(
            opening.wallet, card, employer, f"merchant-{number % MERCHANTS}", hashed
        )
        registering = self._operation("register", holder)
        registering.needs += (uuid_hash(CARD.derive(card)),)
        path = f"POST /v1/wallets/wal_{holder.wallet}/cards"
        await self._client.send(registering, path, {"card_token": card})
        self._holders.append(holder)
        self._staff[employer].append(holder)
        return holder

    async def _order(self, employer: str, items: list[tuple[str, str, int]]) -> None:
        if total := sum(amount for *_, amount in items):
            name, needs = next(self._names), (uuid_hash(UUID(employer)),)
            path = f"POST /v1/employers/emp_{employer}/deposits"
            deposit = Operation(name, f"deposit {total}", employer, needs=needs)
            await self._client.send(deposit, path, {"external_id": name, "amount": total})
            await self._place(employer, items)

    async def _place(self, employer: str, items: list[tuple[str, str, int]]) -> None:
        name, needs = next(self._names), (uuid_hash(UUID(employer)),)
        listed = [{"wallet_id": f"wal_{w}", "pocket": p, "amount": a} for w, p, a in items]
        await self._client.send(
            Operation(name, "order", employer, needs=needs, items=tuple(items)),
            f"POST /v1/employers/emp_{employer}/funding-orders",
            {"external_id": name, "items": listed},
        )

    def _pick_cardholder(self, random: Random) -> Cardholder:
        is_hot = random.random() < HOT_SHARE
        return random.choice(self._holders[:HOT_WALLETS] if is_hot else self._holders)

    def _operation(self, step: str, holder: Cardholder) -> Operation:
        return Operation(next(self._names), step, holder.wallet, needs=(holder.hash,))


def _follow_ups(random: Random, hold: bool, place: str) -> list[str]:
    """Returns random steps that follow an authorization, in their natural order."""
    mode = f"{place} {'held' * hold}"
    chances = {
        f"increment {{}} {mode}": 0.2 if hold else 0.02,
        f"advise {{}} {mode}": 0.04,
        f"capture {{}} {place} partly": 0.2 if hold else 0.01,
        f"capture {{}} {place}": 0.7 if hold else 0.05,
        "reverse {}": 0.05,
    }
    steps = [step for step, chance in chances.items() if random.random() < chance]
    is_open = hold and f"capture {{}} {place}" not in steps
    if is_open or random.random() < 0.05:
        steps.append("reverse")
    steps += [step for step in ("refund {}", "chargeback {}") if random.random() < 0.04]
    return [step.format(random.randint(1, 12)) for step in steps]
