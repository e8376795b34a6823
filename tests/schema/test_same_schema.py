"""Every way to the current revision ends in exactly the schema that the SQL files define."""

from collections import Counter

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from schema import NAMESPACE
from schema.definitions import TABLE_SUPPORT, signatures_in
from schema.migrate import DEFAULT_TIME_ZONE, migrate
from schema.roles import create_roles, roles_of
from schema.scripts import Scripts, files_in
from tests.schema.catalog import MONTH, describe, describe_node, differences
from tests.schema.statements import rolled_back
from tests.support.releases import code_of, released_ledger

pytestmark = pytest.mark.both_engines

ALEMBIC_TABLE = """
    CREATE TABLE alembic_version (
        version_num varchar(32) CONSTRAINT alembic_version_pkc PRIMARY KEY)
"""


def run_the_files(database):
    """Runs each SQL file once, with no Alembic and no record of what is installed."""
    login = conninfo_to_dict(database.service_url)["user"]
    with psycopg.connect(database.admin_url) as admin:
        admin.execute("SET citus.multi_shard_modify_mode = sequential")
        scripts = Scripts(admin, roles := roles_of(admin))
        create_roles(admin, roles, login, None)
        admin.execute(f"CREATE SCHEMA {NAMESPACE}; {ALEMBIC_TABLE}")
        scripts.run(TABLE_SUPPORT, "types.sql", *files_in("tables"))
        scripts.run(*files_in("functions"), "views.sql")
        admin.execute(
            "INSERT INTO ledger VALUES (gen_random_uuid(), %s, %s, %s)",
            [DEFAULT_TIME_ZONE, roles.writer, roles.reader],
        )
        admin.execute("SELECT make_partition(to_date(%s, 'YYYY_MM')::timestamp)", [MONTH])
        if database.is_citus:
            names = scripts.expand(",".join(signatures_in(*files_in("functions"))))
            scripts.run("citus/tables.sql", "citus/functions.sql", functions=names)
            admin.execute(f"GRANT SELECT ON ledger TO {login}")
        scripts.run("grants.sql")


@pytest.fixture(scope="session")
def descriptions():
    return {}


@pytest.fixture
def defined(descriptions, engine, servers):
    if engine not in descriptions:
        run_the_files(database := servers.new_database())
        descriptions[engine] = describe(database)
        servers.drop(database)
    return descriptions[engine]


@pytest.mark.drill
def test_from_nothing(servers, defined):
    database = servers.new_database()
    migrate(database.admin_url, database.service_url)
    assert differences(defined, describe(database)) == []
    servers.drop(database)


@pytest.mark.drill
def test_from_a_release(servers, release, defined, tmp_path):
    code = code_of(release, tmp_path.parent, shards=None)
    with released_ledger(servers, code, tmp_path) as upgrade:
        assert differences(defined, describe(upgrade.database))
        upgrade.migrate()
        assert differences(defined, describe(upgrade.database)) == []


# Each has the kind of fact that it changes. {wallets} is one shard, or the table without Citus.
PLANTED = [
    ("relation", "ALTER TABLE {wallets} SET (fillfactor = 81)"),
    ("column", "ALTER TABLE {wallets} ALTER kind DROP NOT NULL"),
    ("type", "ALTER DOMAIN balances SET DEFAULT '{{}}'"),
    ("constraint", "ALTER TABLE requests DROP CONSTRAINT answer_is_whole"),
    ("index", "CREATE INDEX ON {wallets} (kind)"),
    ("trigger", f"ALTER TABLE ledger_events_{MONTH} DISABLE TRIGGER no_truncate"),
    ("policy", "ALTER POLICY tenant ON wallets USING (true)"),
    ("function", f"ALTER FUNCTION {NAMESPACE}.load_wallets SET lock_timeout = '1s'"),
    ("view", "ALTER VIEW account_balances RENAME balance TO total"),
    ("owner", "ALTER FUNCTION read_seal OWNER TO pg_monitor"),
    ("grant", "GRANT EXECUTE ON FUNCTION store_wallets TO public"),
    ("distribution", "UPDATE pg_dist_object SET distribution_argument_index = NULL"),
]


def test_the_comparison_finds_a_difference_that_was_planted_on_one_node(ledger):
    database, wallets, planted = ledger.database, "wallets", PLANTED[:-1]
    with rolled_back(database.node_urls[-1]) as node:
        before = Counter(describe_node(database, node))
        if database.is_citus:
            node.execute("SET citus.enable_ddl_propagation = off")
            node.execute("SET citus.enable_manual_changes_to_shards = on")
            query = "SELECT min(relname) FROM pg_class WHERE relname ~ '^wallets_[0-9]+$'"
            [(wallets,)], planted = node.execute(query), PLANTED
        for kind, statement in planted:
            with node.transaction(force_rollback=True):
                node.execute(statement.format(wallets=wallets))
                found = differences(before, Counter(describe_node(database, node)))
            assert kind in {difference[1] for difference in found}, statement
