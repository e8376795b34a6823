"""Ways to try a statement that leave the ledger as it was, and that name few columns."""

import re
from contextlib import contextmanager
from datetime import datetime

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.types.json import Jsonb


@contextmanager
def rolled_back(url):
    with (
        psycopg.connect(url, autocommit=True) as connection,
        connection.transaction(force_rollback=True),
    ):
        yield connection


def refusal(connection, statement, parameters=None):
    """The name of the error, or None if the statement was allowed."""
    try:
        with connection.transaction(force_rollback=True):
            connection.execute(statement, parameters)
    except psycopg.Error as error:
        return type(error).__name__
    return None


def service_urls(database):
    """The service's login on each node."""
    login = conninfo_to_dict(database.service_url)
    return [
        make_conninfo(url, user=login["user"], password=login["password"])
        for url in database.node_urls
    ]


def purchase_of(database, holder):
    return database.value(
        "SELECT to_jsonb(e) FROM ledger_events e WHERE wallet_id = %s AND type = 'purchase'",
        [holder.uuid],
    )


def insert_event(connection, event, **changes):
    connection.execute(
        "INSERT INTO ledger_events SELECT * FROM jsonb_populate_record(NULL::ledger_events, %s)",
        [Jsonb({**event, "sequence": 1_000, **changes})],
    )


def partitions(database):
    """Each one's name, start and end, oldest first."""
    bounds = database.rows(
        "SELECT relname, pg_get_expr(relpartbound, oid) FROM pg_class"
        " JOIN pg_inherits ON inhrelid = oid WHERE inhparent = 'ledger_events'::regclass ORDER BY 1"
    )
    return [
        (name, *map(datetime.fromisoformat, re.findall("'(.*?)'", bound))) for name, bound in bounds
    ]
