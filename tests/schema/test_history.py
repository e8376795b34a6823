"""What the database refuses even of a superuser, on whichever node it is asked."""

import asyncio
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import psycopg
import pytest
from psycopg.types.json import Jsonb

from app.ledger.services import open_services
from app.platform.settings import DatabaseSettings
from app.worker import make_partition
from tests.schema.statements import (
    insert_event,
    partitions,
    purchase_of,
    refusal,
    rolled_back,
    service_urls,
)

pytestmark = pytest.mark.both_engines

# Each with a number that a change could touch.
HISTORY = {
    "ledger_events": "sequence",
    "requests": "sequence",
    "funding_orders": "total",
    "funding_pages": "total",
    "programs": "program_version",
    "benefit_groups": "position",
    "benefit_mcc_configs": "program_version",
}


def changes_not_refused(connection, table, column, where="true"):
    outcomes = {
        statement: refusal(connection, statement)
        for statement in (
            f"UPDATE {table} SET {column} = {column} + 100 WHERE {where}",
            f"DELETE FROM {table} WHERE {where}",
            f"TRUNCATE {table} CASCADE",
        )
    }
    return {s: outcome for s, outcome in outcomes.items() if outcome != "RestrictViolation"}


def assert_append_only(ledger, months):
    holder = ledger.holders[0]
    purchase = purchase_of(ledger.database, holder)
    for url in ledger.database.node_urls:
        for name, start, _ in months:
            with rolled_back(url) as connection:
                insert_event(connection, purchase, created_at=start.isoformat())
                where = f"wallet_id = '{holder.uuid}'"
                assert not changes_not_refused(connection, name, "sequence", where)


@pytest.mark.parametrize(
    ("accounts", "amounts"),
    [
        (["a", "b"], [100, -99]),
        (["a"], [100]),
        (["a", "b"], [0, 0]),
        (["a", "b", "c"], [100, -100, None]),
        (["a", None], [100, -100]),
        (["a"], [100, -100]),
        (["a", "b", "c"], [100, -100]),
        (["a"], []),
    ],
)
def test_legs_must_balance(ledger, accounts, amounts):
    purchase = purchase_of(ledger.database, ledger.holders[0])
    with rolled_back(ledger.database.admin_url) as connection:
        insert_event(connection, purchase, leg_accounts=["a", "b"], leg_amounts=[100, -100])
        with pytest.raises(psycopg.Error, match="legs_sum_to_zero"):
            insert_event(
                connection, purchase, sequence=1_001, leg_accounts=accounts, leg_amounts=amounts
            )


@pytest.mark.parametrize(
    "balances",
    [{"meal": -1}, {"meal": 5, "meal:held": -1}, {"meal": "-1"}, {"meal": None}, [-1], -1],
    ids=str,
)
def test_no_balance_is_negative(ledger, balances):
    holder = ledger.holders[0]
    update = "UPDATE wallets SET balances = %s WHERE wallet_id = %s"
    with rolled_back(ledger.database.admin_url) as connection:
        assert refusal(connection, update, [Jsonb({"meal": 1}), holder.uuid]) is None
        assert refusal(connection, update, [Jsonb(balances), holder.uuid]) == "CheckViolation"
        with pytest.raises(psycopg.Error, match="balances_not_negative"):
            insert_event(connection, purchase_of(ledger.database, holder), balances=balances)


@pytest.mark.parametrize("table", HISTORY)
def test_history_is_append_only(ledger, table):
    for url in ledger.database.node_urls:
        with psycopg.connect(url, autocommit=True) as connection:
            assert not changes_not_refused(connection, table, HISTORY[table])


def test_every_partition_is_append_only(ledger):
    assert_append_only(ledger, partitions(ledger.database))


def test_months_run_three_ahead_and_begin_at_midnight_in_sao_paulo(ledger):
    months = partitions(ledger.database)
    assert months[0][1] <= datetime.now(UTC) <= months[-1][2] - timedelta(days=88)
    assert [start for _, start, _ in months[1:]] == [end for _, _, end in months[:-1]]
    for name, start, _ in months:
        local = start.astimezone(ZoneInfo("America/Sao_Paulo"))
        assert f"{local:ledger_events_%Y_%m %d %T}" == f"{name} 01 00:00:00"


def test_a_month_that_the_worker_makes_is_guarded_like_the_others(ledger):
    database = ledger.database
    months = partitions(database)
    database.rows(f"DROP TABLE {months[-1][0]}")

    async def work():
        async with open_services(DatabaseSettings(database_url=database.service_url)) as services:
            return [await make_partition(services), await make_partition(services)]

    assert asyncio.run(work()) == [True, False]
    assert partitions(database) == months
    assert_append_only(ledger, months[-1:])
    for url in service_urls(database):
        with rolled_back(url) as connection:
            assert refusal(connection, f"TABLE {months[-1][0]}") == "InsufficientPrivilege"


@pytest.mark.drill
def test_the_guards_move_with_a_shard(citus_ledger):
    database, holder = citus_ledger.database, citus_ledger.holders[0]
    [(shard, source, target)] = database.rows(
        "SELECT shardid, here.nodeid, there.nodeid FROM pg_dist_placement"
        " JOIN pg_dist_node here USING (groupid)"
        " JOIN pg_dist_node there ON there.groupid NOT IN (0, here.groupid)"
        " WHERE shardid = get_shard_id_for_distribution_column('wallets', %s::uuid)",
        [holder.uuid],
    )
    database.rows(f"SELECT citus_move_shard_placement({shard}, {source}, {target})")

    months = partitions(database)
    assert_append_only(citus_ledger, [months[0], months[-1]])
    with psycopg.connect(database.admin_url, autocommit=True) as connection:
        for table in ("ledger_events", "requests"):
            where = f"wallet_id = '{holder.uuid}'"
            assert not changes_not_refused(connection, table, "sequence", where)
        negative = "UPDATE wallets SET balances = '{\"meal\": -1}' WHERE " + where
        assert refusal(connection, negative) == "CheckViolation"
        with pytest.raises(psycopg.Error, match="legs_sum_to_zero"):
            insert_event(connection, purchase_of(database, holder), leg_amounts=[1, -2])
