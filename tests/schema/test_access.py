"""What the service's login may do, as the writer and as the reader."""

import asyncio
from uuid import UUID, uuid4

import pytest
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import select, text

from app.ledger.services import open_services
from app.ledger.tables import wallets
from app.platform.settings import DatabaseSettings
from schema import NAMESPACE
from tests.schema.statements import partitions, refusal, rolled_back, service_urls
from tests.support.clusters import rows

pytestmark = pytest.mark.both_engines

DENIED = "InsufficientPrivilege"
# Each with the column that names its tenant.
READABLE = {
    "wallets": "wallet_id",
    "ledger_events": "wallet_id",
    "ledger_entries": "wallet_id",
    "account_balances": "wallet_id",
    "funding_orders": "wallet_id",
    "funding_pages": "wallet_id",
    "employer_directory": "wallet_id",
    "employee_directory": "employer_id",
}


def roles(database):
    [(writer, reader)] = database.rows("SELECT writer_role, reader_role FROM ledger")
    return conninfo_to_dict(database.service_url)["user"], writer, reader


def test_the_roles_own_nothing_and_have_no_special_power(ledger):
    names = list(roles(ledger.database))
    for url in ledger.database.node_urls:
        found = rows(
            url,
            "SELECT rolsuper OR rolcreaterole OR rolcreatedb OR rolbypassrls OR rolreplication,"
            " has_schema_privilege(oid, 'public', 'CREATE'),"
            " EXISTS (SELECT FROM pg_shdepend WHERE refobjid = r.oid AND deptype = 'o')"
            " FROM pg_roles r WHERE rolname = ANY (%s)",
            [names],
        )
        assert found == [(False, False, False)] * 3


def test_money_is_written_only_through_the_functions(ledger):
    statements = [
        statement
        for table in ("wallets", "ledger_events", "requests", "outbox", "card_directory")
        for statement in (
            f"INSERT INTO {table} (wallet_id) SELECT NULL WHERE false",
            f"UPDATE {table} SET wallet_id = wallet_id",
            f"DELETE FROM {table}",
            f"TRUNCATE {table}",
        )
    ]
    statements += ["ALTER TABLE wallets DISABLE ROW LEVEL SECURITY", "DROP TABLE requests"]
    with rolled_back(ledger.database.service_url) as connection:
        outcomes = {statement: refusal(connection, statement) for statement in statements}
    assert outcomes == dict.fromkeys(statements, DENIED)


def test_the_reader_can_change_nothing(ledger):
    *_, reader = roles(ledger.database)
    for url in ledger.database.node_urls:
        assert not rows(
            url,
            "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace"
            " AND relkind IN ('r', 'p', 'v')"
            " AND has_table_privilege(%(role)s, oid, 'INSERT, UPDATE, DELETE, TRUNCATE')"
            " UNION SELECT proname FROM pg_proc"
            " WHERE pronamespace IN ('public'::regnamespace, %(calls)s::regnamespace)"
            " AND prosecdef AND has_function_privilege(%(role)s, oid, 'EXECUTE')",
            {"role": reader, "calls": NAMESPACE},
        )


def test_partitions_are_closed_since_they_have_no_row_security(ledger):
    months = partitions(ledger.database)
    for url in service_urls(ledger.database):
        with rolled_back(url) as connection:
            assert refusal(connection, "TABLE ledger_events") is None
            assert {refusal(connection, f"TABLE {name}") for name, *_ in months} == {DENIED}


@pytest.mark.parametrize("relation", READABLE)
def test_a_read_sees_only_its_tenant(ledger, relation):
    column = READABLE[relation]
    query = f"SELECT DISTINCT {column} FROM {relation}"
    everyone = {tenant for (tenant,) in ledger.database.rows(query)}
    mine, other = (UUID(holder.employer.removeprefix("emp_")) for holder in ledger.holders)
    assert {mine, other} <= everyone

    async def read():
        settings = DatabaseSettings(database_url=ledger.database.service_url)
        async with open_services(settings) as services:

            async def seen(tenant, where="true"):
                found = await services.database.read(tenant, text(f"{query} WHERE {where}"), 60)
                return {row[0] for row in found}

            # All on one pooled connection, which must carry no tenant over to the next read.
            assert await seen("all") == everyone
            assert await seen(mine) == {mine}
            assert await seen(mine, f"{column} = '{mine}'") == {mine}
            assert await seen(mine, f"{column} = '{other}'") == set()
            assert await seen(other) == {other}

    asyncio.run(read())


@pytest.mark.parametrize("way", ["direct", "coordinator", "the wrong node"])
def test_a_read_of_one_shard_sees_only_its_tenant(ledger, way):
    mine, other = (UUID(holder.uuid) for holder in ledger.holders)
    query = select(wallets.c.wallet_id).where(wallets.c.wallet_id == mine)

    async def read():
        route = "coordinator" if way == "coordinator" else "direct"
        settings = DatabaseSettings(database_url=ledger.database.service_url, route=route)
        async with open_services(settings) as services:
            locate, near = services.router.shard_map.locate, mine
            if way == "the wrong node" and ledger.database.is_citus:
                near = next(k for k in iter(uuid4, None) if locate(k).node != locate(mine).node)
            return [
                await services.database.read_shard(t, near, query) for t in (mine, other, "all")
            ]

    assert asyncio.run(read()) == [[(mine,)], [], [(mine,)]]


def test_a_reader_that_names_no_tenant_sees_nothing(ledger):
    *_, reader = roles(ledger.database)
    for url in service_urls(ledger.database):
        with rolled_back(url) as connection:
            connection.execute(f"SET LOCAL ROLE {reader}")
            assert [name for name in READABLE if connection.execute(f"TABLE {name}").rowcount] == []
