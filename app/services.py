"""What a process holds open: the API, the worker and commands all start here."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import psycopg

from app.cards.directory import CardDirectory
from app.ledger.database import Database
from app.ledger.write_path import WritePath
from app.program.queries import latest_program
from app.settings import DatabaseSettings
from app.wallets.directory import EmployeeDirectory
from schema import REVISION
from sharding.batching import Limits
from sharding.router import CONNECTION_OPTIONS, Router


class NotMigratedError(Exception):
    pass


@dataclass(frozen=True)
class Services:
    router: Router
    ledger: WritePath
    database: Database
    cards: CardDirectory
    employees: EmployeeDirectory


def check_schema(settings: DatabaseSettings) -> str:
    """Returns the name of the reader's role.

    A newer schema is accepted, since old code keeps running while a release rolls out.
    """
    url = settings.database_url.get_secret_value()
    with psycopg.connect(url, **CONNECTION_OPTIONS) as connection:
        try:
            query = "SELECT version_num, reader_role FROM alembic_version, ledger"
            [(revision, reader_role)] = connection.execute(query)
        except psycopg.errors.UndefinedTable:
            revision = ""
    if revision < REVISION:
        raise NotMigratedError("The database is not migrated to this release. Run `bolso migrate`.")
    return str(reader_role)


@asynccontextmanager
async def open_services(settings: DatabaseSettings) -> AsyncIterator[Services]:
    url = settings.database_url.get_secret_value()
    database = Database(url, check_schema(settings), settings.timeout_seconds)
    router = Router(
        url,
        table="wallets",
        identity="SELECT ledger_id FROM ledger",
        direct=settings.route == "direct",
    )
    limits = Limits(settings.queue_size, settings.timeout_seconds)
    try:
        async with router.running():
            yield Services(
                router=router,
                ledger=WritePath(router, await latest_program(database), limits),
                database=database,
                cards=CardDirectory(router, limits, settings.card_cache_size),
                employees=EmployeeDirectory(router, limits),
            )
    finally:
        await database.engine.dispose()
