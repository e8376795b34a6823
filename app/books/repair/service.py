from contextlib import suppress

from app.books.repair.copies import check_copies
from app.books.repair.directories import check_directories
from app.books.repair.discrepancies import Discrepancy
from app.books.repair.funding import check_funding
from app.books.repair.settlements import check_settlements
from app.ledger.database import Database
from app.ledger.services import Services
from app.merchants.settlement.payables import forget_recent_payables
from app.platform.problems import RefusedError

# In the order of their repairs.
CHECKS = check_copies, check_directories, check_funding, check_settlements


async def find_discrepancies(database: Database) -> list[Discrepancy]:
    """Nodes are read at different instants, so a transfer in progress can show only its second
    half. A second look then sees the first."""
    confirmed = []
    for check in CHECKS:
        if first := {found async for found in check(database)}:
            confirmed += [found async for found in check(database) if found in first]
    return confirmed


async def repair(
    services: Services, found: list[Discrepancy]
) -> tuple[list[Discrepancy], list[Discrepancy]]:
    """Returns what it mended, and what is left. One repair can bring the next to light."""
    await forget_recent_payables(services.database)
    tried: dict[Discrepancy, None] = {}
    while fresh := {
        discrepancy: discrepancy.fix
        for discrepancy in found
        if discrepancy.fix and discrepancy not in tried
    }:
        await services.database.await_standby()
        for discrepancy, fix in fresh.items():
            tried[discrepancy] = None
            # Such as for a wallet that is not there. The next look reports it.
            with suppress(RefusedError):
                await fix(services)
        found = await find_discrepancies(services.database)
    left = set(found)
    return [discrepancy for discrepancy in tried if discrepancy not in left], found
