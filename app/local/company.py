"""A made-up employer, enrolled and funded through the same write path as a real one."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from uuid import UUID

import msgspec
from sqlalchemy import select

from app.cards.registry.schemas import NewCard
from app.cards.registry.service import register_card
from app.employers.accounts.schemas import NewDeposit, NewEmployer
from app.employers.accounts.service import deposit, open_employer
from app.employers.employees.schemas import NewWallet
from app.employers.employees.service import open_wallet
from app.employers.funding.crediting import credit_due_pages
from app.employers.funding.queries import as_order, orders, orders_of
from app.employers.funding.schemas import NewOrder
from app.employers.funding.service import place_order
from app.ledger.commands import Origin
from app.ledger.services import Services
from app.platform.answers import Answer
from app.platform.concurrency import for_each
from app.platform.identity.callers import Caller, Role
from app.platform.ids import EMPLOYER, WALLET
from sharding.batching import UnavailableError

AT_ONCE = 500
TRIES = 5
CNPJ = "11222333000181"

_order_name = re.compile(r"\d+-(\d+)").fullmatch


class Company:
    """Employee N has the card `<name>-N`. Every step can be repeated."""

    def __init__(self, services: Services, name: str) -> None:
        self.id = EMPLOYER.derive(name)
        self._name = name
        self._services = services
        self._origin = Origin(actor=name, correlation_id=name)
        self._caller = Caller(name, (Role.ADMIN,))

    def wallet_id(self, number: int) -> UUID:
        return seeded_wallet(self._name, number)

    async def open(self) -> None:
        employer = NewEmployer(external_id=self._name, name=self._name, cnpj=CNPJ)
        await _retried(lambda: open_employer(self._services, self._origin, employer))

    async def enrol(self, numbers: Sequence[int]) -> None:
        await for_each(numbers, self._enrol, AT_ONCE)

    async def fund(self, numbers: range, amounts: dict[str, int]) -> None:
        """Places one order for these employees."""
        external_id = f"{numbers[0]}-{numbers[-1]}"
        money = NewDeposit(external_id=external_id, amount=len(numbers) * sum(amounts.values()))
        items = [
            {"wallet_id": wallet_id, "pocket": pocket, "amount": amount}
            for wallet_id in map(self.wallet_id, numbers)
            for pocket, amount in amounts.items()
        ]
        order = NewOrder.model_validate({"external_id": external_id, "items": items})
        await _retried(lambda: deposit(self._services, self._origin, self.id, money))
        await _retried(lambda: place_order(self._services, self._origin, self.id, order))

    async def last_funded(self) -> int:
        """The highest number that `fund` has placed an order for, or 0."""
        rows = await self._services.database.run(
            select(orders.external_id).where(orders.wallet_id == self.id)
        )
        return max((int(m[1]) for (name,) in rows if (m := _order_name(name))), default=0)

    async def finish_orders(self, on_progress: Callable[[int], object] = lambda _: None) -> None:
        """Does the worker's job, beside any worker that runs. Reports the centavos credited."""
        while True:
            busy = await credit_due_pages(self._services)
            placed = list(map(as_order, await self._services.database.run(orders_of(self.id))))
            on_progress(sum(order.credited for order in placed))
            if all(order.status == "completed" for order in placed):
                return
            if not busy:
                await asyncio.sleep(0.2)

    async def _enrol(self, number: int) -> None:
        card = f"{self._name}-{number}"
        wallet = NewWallet(
            external_id=card, employer_id=self.id, name=card, cpf=made_up_cpf(number)
        )
        wallet_id = self.wallet_id(number)
        await _retried(lambda: open_wallet(self._services, self._origin, wallet, wallet_id))
        await _retried(
            lambda: register_card(
                self._services, self._origin, self._caller, wallet_id, NewCard(card_token=card)
            )
        )


def made_up_cpf(number: int) -> str:
    digits = [int(digit) for digit in f"{number:09d}"]
    for _ in range(2):
        weighted = sum(digit * weight for weight, digit in enumerate(reversed(digits), 2))
        digits.append(weighted * 10 % 11 % 10)
    return "".join(map(str, digits))


async def _retried(step: Callable[[], Awaitable[Answer]], tries: int = TRIES) -> None:
    try:
        answer = await step()
    except UnavailableError:
        if tries == 1:
            raise
        return await _retried(step, tries - 1)
    if answer.status >= 400:
        raise RuntimeError(msgspec.json.decode(answer.body)["detail"])


def seeded_wallet(company: str, card: int) -> UUID:
    """A made-up employee's id needs no secret key, so that any process can compute it."""
    return WALLET.derive(EMPLOYER.derive(company), f"{company}-{card}")
