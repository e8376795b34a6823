"""The ids of settlements and of merchants' wallets."""

from typing import Annotated
from uuid import UUID

from app.platform.fields import IdField
from app.platform.ids import IdFormat

SETTLEMENT = IdFormat("stl_", "settlement")
MERCHANT = IdFormat("mer_", "merchant")

SettlementId = Annotated[UUID, IdField(SETTLEMENT)]
