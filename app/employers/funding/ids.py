from typing import Annotated
from uuid import UUID

from app.platform.fields import (
    IdField,
)
from app.platform.ids import IdFormat

ORDER = IdFormat("ord_", "funding order")

OrderId = Annotated[UUID, IdField(ORDER)]


def in_transit(order_id: UUID) -> str:
    return f"in_transit:{ORDER.format(order_id)}"
