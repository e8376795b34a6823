"""Runs the checks of `bolso repair`, and applies their fixes."""

from contextlib import suppress

from app.books.repair.copies import check_copies
from app.books.repair.directories import check_directories
from app.books.repair.discrepancies import Discrepancy
from app.books.repair.funding import check_funding
from app.books.repair.references import check_references
from app.books.repair.settlements import check_settlements
from app.ledger.database import Database
from app.ledger.services import Services
from app.merchants.settlement.payables import forget_recent_payables
from app.platform.problems import RefusedError

# Their fixes are applied in this order.
CHECKS = check_copies, check_directories, check_funding, check_settlements, check_references


async def find_discrepancies(database: Database) -> list[Discrepancy]:
    """Runs each check twice, and keeps what both found.

    Nodes are read at different instants, so a check can see only the second half of a transfer in
    progress. The second check then sees the first half too.
    """
    confirmed = []
    for check in CHECKS:
        if first := {found async for found in check(database)}:
            confirmed += [found async for found in check(database) if found in first]
    return confirmed


async def repair(
    services: Services, found: list[Discrepancy]
) -> tuple[list[Discrepancy], list[Discrepancy]]:
    """Returns what it fixed, and what is left. It loops, since one fix can reveal another fault."""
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
            # A fix can be refused, as when its wallet is missing. The next check reports it again.
            with suppress(RefusedError):
                await fix(services)
        found = await find_discrepancies(services.database)
    left = set(found)
    return [discrepancy for discrepancy in tried if discrepancy not in left], found
