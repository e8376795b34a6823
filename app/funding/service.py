import asyncio
from collections.abc import AsyncIterator
from contextlib import nullcontext
from hashlib import sha256
from uuid import UUID

from sqlalchemy import any_, cast, func, select
from sqlalchemy.dialects.postgresql import ARRAY

from app.funding.reading import SLICE_ITEMS, read_order
from app.funding.rules import PlaceOrder, Share
from app.funding.schemas import Item, NewOrder
from app.ledger.commands import Answer, Origin, Request, fingerprint
from app.services import Services
from app.wallets.queries import employees

SECONDS_PER_ITEM = 0.0002
LARGE_ORDER_BYTES = 1024 * 1024

# Parsed, an order takes several times its size, so large ones take turns.
_large_orders = asyncio.Semaphore(1)


async def place_order(
    services: Services, origin: Origin, employer_id: UUID, order: NewOrder
) -> Answer:
    async def slices() -> AsyncIterator[list[Item]]:
        for first in range(0, len(order.items), SLICE_ITEMS):
            yield order.items[first : first + SLICE_ITEMS]

    return await _place(services, origin, employer_id, order.external_id, slices())


async def place_json_order(
    services: Services, origin: Origin, employer_id: UUID, content: bytes
) -> Answer:
    async with _large_orders if len(content) > LARGE_ORDER_BYTES else nullcontext():
        return await _place(services, origin, employer_id, *read_order(content))


async def _place(
    services: Services,
    origin: Origin,
    employer_id: UUID,
    external_id: str,
    slices: AsyncIterator[list[Item]],
) -> Answer:
    shares: list[Share] = []
    content = sha256()
    async for items in slices:
        shares += await _shares(services, employer_id, items)
        # A line for each item, so that the fingerprint doesn't depend on the size of a slice.
        for item in items:
            content.update(f"{_employee(item)} {item['pocket']} {item['amount']}\n".encode())
    command = PlaceOrder(
        wallet_id=employer_id,
        origin=origin,
        request=Request("funding_order", external_id, fingerprint({"items": content.hexdigest()})),
        external_id=external_id,
        shares=shares,
    )
    return await services.ledger.submit(command, len(shares) * SECONDS_PER_ITEM)


async def _shares(services: Services, employer_id: UUID, items: list[Item]) -> list[Share]:
    known: dict[object, UUID] = {}
    for named_by in ("wallet_id", "cpf"):
        if names := {str(_employee(item)) for item in items if named_by in item}:
            column = employees[named_by]
            # As one string, which the driver sends far faster than a list.
            wanted = cast(func.string_to_array(",".join(names), ","), ARRAY(column.type))
            query = select(column.label("name"), employees.wallet_id).where(
                employees.employer_id == employer_id, column == any_(wanted)
            )
            rows = await services.database.read(employer_id, query)
            known.update((name, wallet_id) for name, wallet_id in rows)
    return [
        Share(
            known.get(_employee(item)),
            item["pocket"],
            item["amount"],
            "cpf" if "cpf" in item else "wallet_id",
        )
        for item in items
    ]


def _employee(item: Item) -> str | UUID | None:
    return item.get("cpf") or item["wallet_id"]
