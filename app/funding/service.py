from uuid import UUID

from sqlalchemy import ARRAY, Text, Uuid, any_, literal, or_, select

from app.funding.rules import PlaceOrder, Share
from app.funding.schemas import Item, NewOrder
from app.ledger.commands import Answer, Origin, Request, fingerprint
from app.ledger.tables import employee_directory
from app.services import Services

SECONDS_PER_ITEM = 0.0002


async def place_order(
    services: Services, origin: Origin, employer_id: UUID, order: NewOrder
) -> Answer:
    command = PlaceOrder(
        wallet_id=employer_id,
        origin=origin,
        request=Request("funding_order", order.external_id, fingerprint(order)),
        external_id=order.external_id,
        shares=await _shares(services, employer_id, order.items),
    )
    return await services.ledger.submit(command, len(order.items) * SECONDS_PER_ITEM)


async def _shares(services: Services, employer_id: UUID, items: list[Item]) -> list[Share]:
    employees = employee_directory.c
    wallet_ids = list({item["wallet_id"] for item in items if "wallet_id" in item})
    cpfs = list({item["cpf"] for item in items if "cpf" in item})
    rows = await services.database.read(
        employer_id,
        select(employees.wallet_id, employees.cpf).where(
            employees.employer_id == employer_id,
            or_(
                employees.wallet_id == any_(literal(wallet_ids, ARRAY(Uuid))),
                employees.cpf == any_(literal(cpfs, ARRAY(Text))),
            ),
        ),
    )
    known = {name: wallet_id for wallet_id, cpf in rows for name in (wallet_id, cpf)}
    return [
        Share(
            known.get(item.get("cpf") or item["wallet_id"]),
            item["pocket"],
            item["amount"],
            "cpf" if "cpf" in item else "wallet_id",
        )
        for item in items
    ]
