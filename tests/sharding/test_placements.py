"""Citus can lose the news that a shard moved. Here a change is made with no news at all."""

from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import psycopg
import pytest

from schema import NAMESPACE
from tests.support.clusters import rows
from tests.support.deployment import eventually

NEWS = "SET citus.enable_ddl_propagation = off; GRANT SELECT ON wallets TO CURRENT_USER"


def test_a_backend_reads_all_placements_again_after_news_of_wallets(citus_servers, deploy):
    database, card = deploy(citus_servers).database, uuid4()
    shard = "get_shard_id_for_distribution_column('card_directory', %s::uuid)"
    claim = f"SELECT {NAMESPACE}.claim_cards(%s::uuid, %s::json)"
    arguments = [card, f'[{{"card_ref": "{card}", "stray": true}}]']
    [(port,)] = database.rows(
        f"SELECT nodeport FROM pg_dist_shard_placement WHERE shardid = {shard}", [card]
    )
    home = database.node_urls[[p for _, p in citus_servers.addresses].index(port)]

    def swap_workers():
        with psycopg.connect(home) as connection:
            connection.execute("SET session_replication_role = replica")
            connection.execute(
                f"UPDATE pg_dist_placement SET groupid = 3 - groupid WHERE shardid = {shard}",
                [card],
            )

    swap_workers()
    with psycopg.connect(home, autocommit=True) as misled:
        misled.execute("SELECT refresh_placements()")
        with pytest.raises(psycopg.errors.UndefinedTable):
            misled.execute(claim, arguments)
        swap_workers()
        with pytest.raises(psycopg.errors.UndefinedTable):
            misled.execute(claim, arguments)
        rows(home, NEWS)
        misled.execute(claim, arguments)
    assert database.rows("SELECT card_ref FROM card_directory") == [(card,)]


def test_a_write_during_which_news_came_is_refused(citus_servers, deploy):
    url = deploy(citus_servers).database.admin_url
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("SELECT refresh_placements()")
        for _ in range(10):
            connection.execute("SELECT confirm_placements()")
        rows(url, NEWS)
        with pytest.raises(psycopg.errors.SerializationFailure):
            connection.execute("SELECT confirm_placements()")
        connection.execute("SELECT refresh_placements()")
        connection.execute("SELECT confirm_placements()")


def test_a_new_backend_waits_for_anothers_check_beyond_its_callers_timeout(citus_servers, deploy):
    url = deploy(citus_servers).database.admin_url
    with psycopg.connect(url) as other, psycopg.connect(url, autocommit=True) as new:
        other.execute("SET LOCAL citus.enable_ddl_propagation = off")
        other.execute("GRANT SELECT ON wallets TO CURRENT_USER")
        new.execute("SET lock_timeout = '1ms'")
        with ThreadPoolExecutor(1) as thread:
            check = thread.submit(new.execute, "SELECT refresh_placements()")
            waits = "SELECT pg_sleep(0.02) WHERE pg_blocking_pids(%s) <> '{}'"
            backend = [new.info.backend_pid]
            eventually(lambda: check.done() or other.execute(waits, backend).rowcount, pause=0.01)
            other.rollback()
            check.result()
        assert new.execute("SHOW lock_timeout").fetchone() == ("1ms",)
