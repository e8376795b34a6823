"""`bolso load seed`: the wallets that benchmarks spend from."""

import gc
import time

import uvloop
from rich.console import Console
from rich.progress import Progress
from sqlalchemy import func, select

from app.funding.queries import orders
from app.ledger.ids import EMPLOYER
from app.ledger.tables import wallets
from app.ledger.wallet import Kind
from app.logs import configure_logs
from app.services import Services, open_services
from app.settings import DatabaseSettings
from loadtests import demo
from loadtests.company import Company

NAME = "load"
POCKET_CENTAVOS = 1_000_000_00
WALLETS_PER_ORDER = 5_000


class SeedError(Exception):
    pass


def seed_wallets(count: int) -> float:
    """Returns the seconds it took."""

    async def run() -> None:
        async with open_services(DatabaseSettings(timeout_seconds=20)) as services:
            await _refuse_real_wallets(services)
            with Progress(console=Console(stderr=True), transient=True) as progress:
                await _seed(services, count, progress)

    started = time.monotonic()
    configure_logs()
    gc.set_threshold(50_000)
    uvloop.run(run())
    return time.monotonic() - started


async def seeded_wallets(services: Services) -> int:
    """How many have an order. Orders are placed in turn, so these are load-1 and up."""
    [(total,)] = await services.database.run(
        select(func.sum(orders.total)).where(orders.wallet_id == EMPLOYER.derive(NAME))
    )
    return int(total or 0) // (POCKET_CENTAVOS * len(services.ledger.program.pockets))


async def _seed(services: Services, count: int, progress: Progress) -> None:
    company = Company(services, NAME)
    amounts = dict.fromkeys(services.ledger.program.pockets, POCKET_CENTAVOS)
    await company.open()
    done = await seeded_wallets(services)
    enrolling = progress.add_task("Enrolling", total=count, completed=done)
    crediting = progress.add_task("Crediting", total=count * sum(amounts.values()))
    for first in range(done + 1, count + 1, WALLETS_PER_ORDER):
        numbers = range(first, min(first + WALLETS_PER_ORDER, count + 1))
        await company.enrol(numbers)
        await company.fund(numbers, amounts)
        progress.advance(enrolling, len(numbers))
    await company.finish_orders(lambda credited: progress.update(crediting, completed=credited))


async def _refuse_real_wallets(services: Services) -> None:
    made_up = [EMPLOYER.derive(NAME), EMPLOYER.derive(demo.NAME)]
    others = select(wallets.c.wallet_id).where(
        wallets.c.kind == Kind.EMPLOYEE, wallets.c.employer_id.not_in(made_up)
    )
    if await services.database.run(others.limit(1), seconds=120):
        raise SeedError(
            "This ledger has cardholders that seeding did not make, and history can't be "
            "deleted. Seed an empty one, such as that of `bolso dev --dir NEW`."
        )
