"""The id of a funding order, and the name of its account."""

from typing import Annotated
from uuid import UUID

from app.platform.fields import IdField
from app.platform.ids import IdFormat

ORDER = IdFormat("ord_", "funding order")

OrderId = Annotated[UUID, IdField(ORDER)]


IN_TRANSIT = "in_transit:"


def in_transit(order_id: UUID) -> str:
    """The account that holds an order's money between the employer and its employees."""
    return IN_TRANSIT + ORDER.format(order_id)


def order_of(account: str) -> UUID | None:
    return ORDER.parse(account.removeprefix(IN_TRANSIT))
