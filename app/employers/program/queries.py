from collections.abc import Collection

from sqlalchemy import Text, cast, func, insert, select, text
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.ext.asyncio import AsyncConnection

from app.employers.funding.tables import funding_pages
from app.ledger import accounts
from app.ledger.program import ProgramDocument, ProgramVersion
from app.ledger.tables import benefit_groups, benefit_mcc_configs, programs, wallets

_PROGRAM_LOCK = 0xB0151


async def read_program(connection: AsyncConnection) -> ProgramVersion:
    return ProgramVersion.model_validate(await connection.scalar(select(func.newer_program(0))))


async def wait_for_other_changes(connection: AsyncConnection) -> None:
    """Takes a lock on the coordinator, which every change of the program goes through."""
    await connection.execute(text("SET LOCAL lock_timeout = '5s'"))
    await connection.execute(select(func.pg_advisory_xact_lock(_PROGRAM_LOCK)))


async def is_in_use(connection: AsyncConnection, pocket: str) -> bool:
    """Checks orders before wallets, so an item that is credited meanwhile shows in its wallet."""
    pages = funding_pages.c
    ordered = select(pages.order_id).where(
        pages.credited_at.is_(None), pages.pockets.op("&&")(_texts([pocket]))
    )
    names = [
        accounts.balance_name(account(pocket)) or ""
        for account in (accounts.available, accounts.held, accounts.owed)
    ]
    funded = select(wallets.c.wallet_id).where(wallets.c.balances.op("?|")(_texts(names)))
    return bool(
        await connection.scalar(ordered.limit(1)) or await connection.scalar(funded.limit(1))
    )


def _texts(values: Collection[str]) -> object:
    return cast(list(values), ARRAY(Text))


async def store_program(
    connection: AsyncConnection, document: ProgramDocument, version: int, actor: str
) -> None:
    rules = document.model_dump(mode="json", exclude={"pockets", "routes", "version"})
    key = {"program_version": version}
    await connection.execute(insert(programs).values(**key, actor=actor, rules=rules))
    groups = [{**key, **dict(named), "position": n} for n, named in enumerate(document.pockets, 1)]
    await connection.execute(insert(benefit_groups).values(groups))
    if routes := [{**key, "mcc": m, "pockets": p} for m, p in document.routes.items()]:
        await connection.execute(insert(benefit_mcc_configs).values(routes))
