"""What a process holds open: the API, the worker and commands all start here."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from uuid import UUID
from zoneinfo import ZoneInfo

import psycopg

from app.ledger.calendar import Calendar
from app.ledger.database import Database
from app.ledger.outages import obstacle_query
from app.ledger.pseudonyms import Pseudonyms, read_pseudonyms
from app.ledger.write_path import WritePath
from app.platform.settings import DatabaseSettings
from schema import REVISION
from sharding.batching import QueueLimits
from sharding.connections import CONNECTION_OPTIONS
from sharding.router import Router


class WrongSchemaError(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Services:
    """A feature's own long-lived objects come from `@cache` functions that take this."""

    settings: DatabaseSettings
    ledger_id: UUID
    router: Router
    ledger: WritePath
    database: Database
    pseudonyms: Pseudonyms
    queue_limits: QueueLimits
    # What a feature adds here is closed with the services.
    cleanup: AsyncExitStack


def check_schema(settings: DatabaseSettings) -> tuple[UUID, str, ZoneInfo]:
    """Returns the ledger's id, the name of the reader's role, and the ledger's time zone."""
    url = settings.database_url.get_secret_value()
    with psycopg.connect(url, **CONNECTION_OPTIONS) as connection:
        try:
            query = "SELECT schema_revision(), ledger_id, reader_role, time_zone FROM ledger"
            [(revision, ledger_id, reader_role, zone)] = connection.execute(query)
        except (psycopg.errors.UndefinedTable, psycopg.errors.UndefinedFunction):
            revision = ""
    if revision < REVISION:
        raise WrongSchemaError("The database is not migrated to this release. Run `bolso migrate`.")
    if revision > REVISION:
        raise WrongSchemaError(
            f"The database is at schema {revision}, newer than this code's {REVISION}. "
            "Upgrade Bolso."
        )
    return ledger_id, reader_role, ZoneInfo(zone)


@asynccontextmanager
async def open_services(settings: DatabaseSettings) -> AsyncIterator[Services]:
    url = settings.database_url.get_secret_value()
    ledger_id, reader_role, zone = check_schema(settings)
    pseudonyms = read_pseudonyms(url)
    router = Router(
        url,
        table="wallets",
        identity="SELECT ledger_id FROM ledger",
        obstacle=obstacle_query(zone),
        direct=settings.route == "direct",
        timeout_seconds=settings.timeout_seconds,
    )
    database = Database(url, router, reader_role, settings.timeout_seconds, Calendar(zone))
    limits = QueueLimits(settings.queue_size, settings.timeout_seconds)
    try:
        async with router.running(), AsyncExitStack() as cleanup:
            yield Services(
                settings=settings,
                ledger_id=ledger_id,
                router=router,
                ledger=WritePath(router, zone, limits),
                database=database,
                pseudonyms=pseudonyms,
                queue_limits=limits,
                cleanup=cleanup,
            )
    finally:
        await database.engine.dispose()
