"""Describes a database's schema on every node, so that two databases can be compared."""

import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg
from psycopg.conninfo import conninfo_to_dict

CATALOG = Path(__file__).with_name("catalog.sql").read_text()
DISTRIBUTION = Path(__file__).with_name("distribution.sql").read_text()

# Which partitions exist depends on when a ledger was made. Every ledger of this run has this one.
MONTH = f"{datetime.now(UTC) + timedelta(days=40):%Y_%m}"
_OTHER_MONTH = re.compile(rf"ledger_events_(?!{MONTH})\d{{4}}_\d\d")


def describe(database):
    """Counts each (node, kind, name, definition)."""
    facts = Counter()
    for node, url in enumerate(database.node_urls):
        with psycopg.connect(url) as connection:
            facts.update((node, *fact) for fact in describe_node(database, connection))
    return facts


def describe_node(database, connection):
    """Leaves out the roles' names and the shards' numbers, which differ between ledgers."""
    [(writer, reader)] = database.rows("SELECT writer_role, reader_role FROM ledger")
    login = conninfo_to_dict(database.service_url)["user"]
    roles = {writer: "writer", reader: "reader", login: "login"}
    varying = re.compile("|".join([*roles, r"_\d{6}\b"]))
    # Citus hides the shards from the catalog.
    connection.execute("SET citus.show_shards_for_app_name_prefixes = '*'")
    connection.execute("SET citus.override_table_visibility = off")
    connection.execute("SET jit = off")
    return [
        tuple(varying.sub(lambda found: roles.get(found[0], ""), value) for value in row)
        for query in ([CATALOG, DISTRIBUTION] if database.is_citus else [CATALOG])
        for row in connection.execute(query)
        if not _OTHER_MONTH.search(row[1])
    ]


def differences(one, other):
    """Those that start with - are only in the first description, and with + only in the second."""
    return sorted(
        [*(("-", *fact) for fact in one - other), *(("+", *fact) for fact in other - one)],
        key=lambda difference: difference[1:4],
    )
