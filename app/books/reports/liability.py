"""What the issuer holds for an employer and its employees."""

from uuid import UUID

from pydantic import BaseModel, Field
from sqlalchemy import BigInteger, cast, func, select, true

from app.cards.statements.queries import pocket_balances
from app.cards.statements.schemas import PocketBalance
from app.employers.funding.queries import pages
from app.ledger.accounts import PREFUNDED
from app.ledger.calls import Call
from app.ledger.tables import wallets
from app.platform.fields import Centavos, EmployerId, Pocket


class Liability(BaseModel):
    employer_id: EmployerId
    prefunded: Centavos
    uncredited: Centavos = Field(
        description="Ordered, and not yet known to be in a pocket. Until this is 0, "
        "`pockets` may count some of it too."
    )
    pockets: dict[Pocket, PocketBalance] = Field(
        description="The sums of its employees' wallets.",
        examples=[{"meal": {"available": 76410, "held": 0, "owed": 0}}],
    )


async def liability_of(call: Call, employer_id: UUID) -> Liability:
    waiting = select(func.sum(pages.total - pages.credited_so_far).label("amount")).where(
        pages.wallet_id == employer_id, pages.credited_at.is_(None)
    )
    [uncredited] = await call.read_shard(employer_id, waiting)
    parts = func.jsonb_each_text(wallets.c.balances).table_valued("key", "value")
    query = (
        select(parts.c.key, func.sum(cast(parts.c.value, BigInteger)))
        .join_from(wallets, parts, true())
        .where(wallets.c.employer_id == employer_id)
        .group_by(parts.c.key)
    )
    sums = {name: int(amount) for name, amount in await call.report(query)}
    program = await call.services.ledger.recent_program(employer_id)
    return Liability(
        employer_id=employer_id,
        prefunded=sums.pop(PREFUNDED, 0),
        uncredited=uncredited.amount or 0,
        pockets=pocket_balances(sums, program.pockets),
    )
