"""`bolso load seed`: the wallets that benchmarks spend from."""

import gc
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress
from sqlalchemy import select

from app.ledger.running import run_with_services
from app.ledger.services import Services
from app.ledger.tables import wallets
from app.ledger.wallet import Kind
from app.local import demo
from app.local.company import Company, seeded_wallet
from app.platform.ids import EMPLOYER
from loadtests.harness.errors import BenchmarkError

NAME = "load"
# The employer of the wallets that a benchmark of release 0.1.0 made.
READS_NAME = "reads"
POCKET_CENTAVOS = 1_000_000_00
WALLETS_PER_ORDER = 5_000

Result = TypeVar("Result")


def on_made_up_ledger(work: Callable[[Services], Awaitable[Result]]) -> Result:
    """Runs `work`, unless the ledger has real cardholders."""

    async def run(services: Services) -> Result:
        await _refuse_real_wallets(services)
        return await work(services)

    return run_with_services(run, timeout_seconds=20)


def seed_wallets(count: int) -> float:
    """Returns the seconds it took."""
    started, console = time.monotonic(), Console(stderr=True)
    gc.set_threshold(50_000)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        on_made_up_ledger(lambda services: _seed(services, count, progress))
    return time.monotonic() - started


def funded_cards() -> int:
    """How many cards have money. Orders are placed in turn, so these are load-1 and up."""

    async def count(services: Services) -> int:
        company = Company(services, NAME)
        await company.finish_orders()
        return await company.last_funded()

    if cards := on_made_up_ledger(count):
        return cards
    raise BenchmarkError("This ledger has no seeded cards. Run `bolso load seed` first.")


async def _seed(services: Services, count: int, progress: Progress) -> None:
    company = Company(services, NAME)
    program = await services.ledger.recent_program(company.id)
    amounts = dict.fromkeys(program.pockets, POCKET_CENTAVOS)
    await company.open()
    done = await company.last_funded()
    enrolling = progress.add_task("Enrolling", total=count, completed=done)
    crediting = progress.add_task("Crediting", total=count * sum(amounts.values()))
    for first in range(done + 1, count + 1, WALLETS_PER_ORDER):
        numbers = range(first, min(first + WALLETS_PER_ORDER, count + 1))
        await company.enrol(numbers)
        await company.fund(numbers, amounts)
        progress.advance(enrolling, len(numbers))
    await company.finish_orders(lambda credited: progress.update(crediting, completed=credited))


async def _refuse_real_wallets(services: Services) -> None:
    made_up = [EMPLOYER.derive(name) for name in (NAME, READS_NAME)]
    others = select(wallets.c.wallet_id).where(
        wallets.c.kind == Kind.EMPLOYEE,
        wallets.c.employer_id.not_in(made_up),
        wallets.c.wallet_id.not_in([seeded_wallet(demo.NAME, card) for card in demo.EMPLOYEES]),
    )
    if await services.database.run(others.limit(1), seconds=120):
        raise BenchmarkError(
            "This ledger has cardholders that seeding did not make, and history can't be "
            "deleted. Seed an empty one, such as that of `bolso dev --dir NEW`."
        )
