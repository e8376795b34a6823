"""What a process holds open: the API, the worker and commands all start here."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import psycopg

from app.cards.registry.directory import CardDirectory
from app.cards.risk.scorer import Scorer, open_scorer
from app.employers.employees.directory import EmployeeDirectory
from app.events.cache import BalanceCache, open_cache
from app.ledger.calendar import Calendar
from app.ledger.database import Database
from app.ledger.outages import obstacle_query
from app.ledger.pseudonyms import Pseudonyms, read_pseudonyms
from app.ledger.write_path import WritePath
from app.platform.settings import CacheSettings, DatabaseSettings, ScorerSettings
from schema import REVISION
from sharding.batching import Limits
from sharding.router import CONNECTION_OPTIONS, Router


class WrongSchemaError(Exception):
    pass


@dataclass(frozen=True)
class Services:
    router: Router
    ledger: WritePath
    database: Database
    cards: CardDirectory
    employees: EmployeeDirectory
    pseudonyms: Pseudonyms
    scorer: Scorer | None
    cache: BalanceCache | None


def check_schema(settings: DatabaseSettings) -> tuple[str, ZoneInfo]:
    """Returns the name of the reader's role, and the ledger's time zone."""
    url = settings.database_url.get_secret_value()
    with psycopg.connect(url, **CONNECTION_OPTIONS) as connection:
        try:
            query = "SELECT schema_revision(), reader_role, time_zone FROM ledger"
            [(revision, reader_role, zone)] = connection.execute(query)
        except (psycopg.errors.UndefinedTable, psycopg.errors.UndefinedFunction):
            revision = ""
    if revision < REVISION:
        raise WrongSchemaError("The database is not migrated to this release. Run `bolso migrate`.")
    if revision > REVISION:
        raise WrongSchemaError(
            f"The database is at schema {revision}, newer than this code's {REVISION}. "
            "Upgrade Bolso."
        )
    return reader_role, ZoneInfo(zone)


@asynccontextmanager
async def open_services(settings: DatabaseSettings) -> AsyncIterator[Services]:
    url = settings.database_url.get_secret_value()
    reader_role, zone = check_schema(settings)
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
    limits = Limits(settings.queue_size, settings.timeout_seconds)
    try:
        async with (
            router.running(),
            open_scorer(ScorerSettings()) as scorer,
            open_cache(CacheSettings(), database) as cache,
        ):
            yield Services(
                router=router,
                ledger=WritePath(router, zone, limits),
                database=database,
                cards=CardDirectory(router, limits, settings.card_cache_size),
                employees=EmployeeDirectory(router, limits),
                pseudonyms=pseudonyms,
                scorer=scorer,
                cache=cache,
            )
    finally:
        await database.engine.dispose()
