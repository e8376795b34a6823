"""What registering a card needs to know about the employee who will hold it."""

from functools import cache
from uuid import UUID

from app.ledger.directory import DirectoryCall
from app.ledger.functions import SqlFunction
from app.ledger.queries import employees, employees_of
from app.ledger.services import Services
from app.platform.cpfs import cpfs_in


@cache
def _question(services: Services, function: str) -> DirectoryCall[object, bool]:
    return DirectoryCall(
        services.router, SqlFunction(function, 1, list[bool]), services.queue_limits
    )


async def is_funded(services: Services, employer_id: UUID, wallet_id: UUID) -> bool:
    """Whether the wallet has ever had money, or an accepted order is bringing some."""
    employee = {"employer_id": employer_id, "wallet_id": wallet_id}
    # In this order, so that a credit that lands between the two is not missed by both.
    if await _question(services, "find_awaited_credits")(employer_id, employee):
        return True
    return await _question(services, "find_past_credits")(wallet_id, wallet_id)


async def has_holders_cpf(
    services: Services, employer_id: UUID, wallet_id: UUID, card_token: str
) -> bool:
    """Only the holder's CPF counts, since one number in a hundred looks like a CPF by chance."""
    if not (cpfs := cpfs_in(card_token)):
        return False
    query = employees_of(employer_id).where(employees.wallet_id == wallet_id)
    rows = await services.database.read_shard(employer_id, employer_id, query)
    return any(row.cpf in cpfs for row in rows)
