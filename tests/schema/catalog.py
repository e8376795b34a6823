"""Describes a database's schema on every node, so that two databases can be compared."""

import re
from collections import Counter
from pathlib import Path

import psycopg

CATALOG = Path(__file__).with_name("catalog.sql").read_text()
DISTRIBUTION = Path(__file__).with_name("distribution.sql").read_text()


def describe(database):
    """Counts each (node, kind, name, definition). Shards of one table count as the same."""
    facts = Counter()
    [(writer, reader)] = database.rows("SELECT writer_role, reader_role FROM ledger")
    login = psycopg.conninfo.conninfo_to_dict(database.service_url)["user"]
    names = {writer: "writer", reader: "reader", login: "login"}
    varying = re.compile("|".join([*names, r"_\d{6}\b"]))
    for node, url in enumerate(database.node_urls):
        with psycopg.connect(url) as connection:
            connection.execute("SET citus.show_shards_for_app_name_prefixes = '*'")
            connection.execute("SET citus.override_table_visibility = off")
            for query in [CATALOG, DISTRIBUTION] if database.is_citus else [CATALOG]:
                for row in connection.execute(query):
                    facts[node, *(varying.sub(lambda m: names.get(m[0], ""), v) for v in row)] += 1
    return facts


def differences(one, other):
    """Lines that start with - are only in the first description, and with + only in the second."""
    return sorted(
        [*(("-", *fact) for fact in one - other), *(("+", *fact) for fact in other - one)],
        key=lambda line: line[1:4],
    )
