"""Why a node that answers may still refuse every write."""

from collections.abc import Iterator
from contextlib import contextmanager
from zoneinfo import ZoneInfo

import psycopg
from psycopg import sql
from sqlalchemy.exc import DBAPIError

from schema import NAMESPACE
from sharding.batching import UnavailableError

OUTDATED = "The database was migrated to a newer release than this process."
NO_PARTITION = "The database has no partition for this month."

_BY_SQLSTATE = {psycopg.errors.InvalidSchemaName.sqlstate: OUTDATED, "BL002": NO_PARTITION}


def obstacle_query(zone: ZoneInfo) -> sql.Composed:
    """A query that gives the reason why a node refuses writes, or null."""
    return sql.SQL(
        "SELECT CASE WHEN to_regnamespace({}) IS NULL THEN {}"
        " WHEN NOT has_partition(now(), {}) THEN {} END"
    ).format(NAMESPACE, OUTDATED, zone.key, NO_PARTITION)


@contextmanager
def outages_as_unavailable() -> Iterator[None]:
    """Turns those refusals into a 503: the same request will work once an operator has acted."""
    try:
        yield
    except (psycopg.Error, DBAPIError) as error:
        if reason := _BY_SQLSTATE.get(getattr(getattr(error, "orig", error), "sqlstate", None)):
            raise UnavailableError(reason) from None
        raise
