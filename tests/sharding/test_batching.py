"""One job's trouble stays its own, and queues are bounded in size and time."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from uuid import UUID, uuid4

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from schema import NAMESPACE
from sharding.batching import (
    BATCH_SIZE,
    SIDE_CONNECTIONS,
    Batcher,
    Grouping,
    QueueLimits,
    UnavailableError,
)
from sharding.pools import CONNECTIONS_PER_NODE
from tests.sharding.writes import Add, add, balance, locked, new_keys, services_of, sessions, soon
from tests.support.client import Client, expect, new_id
from tests.support.clusters import rows
from tests.support.deployment import eventually

pytestmark = pytest.mark.anyio

WAITING = "wait_event_type = 'Lock'"


class Broken(Add):
    def decide(self, wallet, program, now, find):
        raise ZeroDivisionError


class Unbalanced(Add):
    def decide(self, wallet, program, now, find):
        decision = super().decide(wallet, program, now, find)
        decision.fact.legs["suspense"] = 1
        return decision


async def test_locked_wallets_stall_no_other_even_on_their_shard(way):
    database, settings = way
    async with services_of(database, **settings) as services:
        shard_id = services.router.shard_map.locate(uuid4()).shard_id
        # More than can have a side connection each.
        stuck = new_keys(services, SIDE_CONNECTIONS + 1, shard_id=shard_id)
        free = new_keys(services, 3, shard_id=shard_id) + new_keys(services, 10)
        await asyncio.gather(*(add(services, wallet) for wallet in stuck + free))

        async with locked(database, stuck):
            waiting = [add(services, wallet) for wallet in stuck]
            for _ in range(3):
                await asyncio.gather(*(add(services, wallet) for wallet in free))
            assert not any(write.done() for write in waiting)
        await asyncio.gather(*waiting)
    assert {balance(database, wallet) for wallet in stuck} == {2}
    assert {balance(database, wallet) for wallet in free} == {4}


async def test_a_write_that_gives_up_on_a_lock_leaves_nothing_waiting(way):
    database, settings = way
    async with services_of(database, **settings) as services:
        await add(services, wallet := uuid4())
    async with services_of(database, 1, **settings) as services, locked(database, [wallet]):
        with pytest.raises(UnavailableError):
            await add(services, wallet)
        await soon(lambda: not sessions(database, WAITING))
    assert balance(database, wallet) == 1


async def test_a_failing_command_fails_alone_even_in_its_own_wallet(way):
    database, settings = way
    async with services_of(database, **settings) as services:
        wallet, *others = new_keys(services, 10)
        good = [add(services, key) for key in (wallet, *others)]
        bad = {
            ZeroDivisionError: add(services, wallet, command=Broken),
            psycopg.errors.CheckViolation: add(services, wallet, command=Unbalanced),
            psycopg.errors.NumericValueOutOfRange: add(services, others[0], 2**63),
        }
        await asyncio.gather(*good, add(services, wallet))
        for error, write in bad.items():
            with pytest.raises(error):
                await write
    assert balance(database, wallet) == 2
    assert {balance(database, other) for other in others} == {1}


async def test_a_job_beyond_a_limit_of_postgresql_is_not_retried(plain_database):
    async def run(connection, jobs, scope):
        for job in jobs:
            await connection.execute("SELECT array_fill(0, ARRAY[%s::integer])", [job.item])
        for job in jobs:
            job.finish("done")

    async with services_of(plain_database) as services:
        submit = partial(Batcher(services.router, run, QueueLimits(10, 20)).submit, uuid4())
        small, huge = await asyncio.gather(submit(1), submit(2**30), return_exceptions=True)
    assert (small, type(huge)) == ("done", psycopg.errors.ProgramLimitExceeded)


async def test_a_batch_that_meets_a_move_runs_again_whole_before_it_is_split(plain_database):
    groupings = []

    async def run(connection, jobs, grouping):
        groupings.append(grouping)
        if len(groupings) < 3:
            await connection.execute("DO 'BEGIN RAISE serialization_failure; END'")
        jobs[0].finish("done")

    async with services_of(plain_database) as services:
        batcher = Batcher(services.router, run, QueueLimits(10, 30))
        assert await batcher.submit(uuid4(), None) == "done"
    assert groupings == [Grouping.NODE, Grouping.NODE, Grouping.SHARD]


async def test_a_batch_of_many_shards_keeps_each_wallets_order(way):
    database, settings = way
    async with services_of(database, **settings) as services:
        wallets = new_keys(services, 12)
        await asyncio.gather(*(add(services, w, amount) for amount in (3, 1, 2) for w in wallets))
    for wallet in wallets:
        query = "SELECT balances FROM ledger_events WHERE wallet_id = %s ORDER BY sequence"
        assert [sum(after.values()) for (after,) in database.rows(query, [wallet])] == [3, 4, 6]


async def test_a_long_queue_on_plain_postgresql_makes_each_write_once(plain_database):
    async with services_of(plain_database) as services:
        # Of both halves, and with writes from before and after the queue grew long.
        wallets = [UUID(int=uuid4().int & ~1 | number & 1) for number in range(6)]
        await asyncio.gather(*(add(services, w) for _ in range(BATCH_SIZE // 2) for w in wallets))
    assert {balance(plain_database, wallet) for wallet in wallets} == {BATCH_SIZE // 2}


async def test_wallets_are_locked_in_one_order_however_a_batch_lists_them(plain_database):
    async with services_of(plain_database) as services:
        wallets = new_keys(services, 2)
        await asyncio.gather(*(add(services, wallet) for wallet in wallets))
    commit, met_first = (
        f"SELECT {NAMESPACE}.commit_wallets(%s, %s, '[]', '[]', '[]', '{{}}')",
        set(),
    )
    [(state,)] = plain_database.rows("SELECT to_json(w) FROM wallets AS w LIMIT 1")
    state["stored_version"] = 1
    async with locked(plain_database, wallets):
        for listed in (wallets, wallets[::-1]):
            batch = json.dumps([state | {"wallet_id": str(wallet)} for wallet in listed])
            with pytest.raises(psycopg.errors.LockNotAvailable) as waited:
                plain_database.rows(commit, [listed[0], batch])
            met_first.add(UUID(waited.value.diag.message_detail))
    assert len(met_first) == 1


async def test_writers_that_race_for_one_wallet_all_finish(way):
    database, settings = way
    wallet = uuid4()

    async def write():
        async with services_of(database, **settings) as services:
            for _ in range(30):
                await add(services, wallet)

    await asyncio.gather(write(), write(), write())
    assert balance(database, wallet) == 90


@pytest.mark.parametrize("waits_for", ["the batch ahead", "a connection"])
async def test_a_job_whose_deadline_passed_while_it_waited_never_runs(plain_database, waits_for):
    ran, started, release = [], asyncio.Event(), asyncio.Event()

    async def run(connection, jobs, scope):
        started.set()
        await release.wait()
        for job in jobs:
            ran.append(job.item)
            job.finish(None)

    async def hold_a_connection(held):
        async with services.router.connection(None, 60):
            await held.wait()
            await release.wait()

    async with services_of(plain_database) as services, asyncio.TaskGroup() as tasks:
        submit = partial(Batcher(services.router, run, QueueLimits(10, 0.1)).submit, uuid4())
        if waits_for == "a connection":
            held = asyncio.Barrier(CONNECTIONS_PER_NODE + 1)
            for _ in range(CONNECTIONS_PER_NODE):
                tasks.create_task(hold_a_connection(held))
            await held.wait()
        tasks.create_task(submit("patient", extra_seconds=60))
        if waits_for == "the batch ahead":
            await started.wait()
        late = asyncio.create_task(submit("late"))
        await asyncio.sleep(0.3)
        release.set()
        with pytest.raises(UnavailableError):
            await late
    assert ran == ["patient"]


async def test_writes_whose_connections_are_killed_are_made_once(way):
    database, settings = way
    kill = (
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'victim'"
    )
    url = make_conninfo(database.service_url, application_name="victim")
    victim = replace(database, service_url=url)

    def kill_some():
        killed = 0
        while killed < 10:
            killed += sum(len(rows(url, kill)) for url in database.node_urls)
            time.sleep(0.1)

    async with services_of(victim, **settings) as services:
        wallets, rounds = new_keys(services, 10), 0
        killing = asyncio.create_task(asyncio.to_thread(kill_some))
        while not killing.done():
            await asyncio.gather(*(add(services, wallet) for wallet in wallets))
            rounds += 1
        await killing
    assert {balance(database, wallet) for wallet in wallets} == {rounds}


def test_a_full_queue_answers_503_and_moves_no_money(deploy, postgres_servers):
    deployment = deploy(postgres_servers)
    api = Client(deployment, [deployment.start_api(queue_size=2).url])
    employer = api.employer()
    path = f"/v1/employers/{employer}"
    deposits = [
        partial(api.post, f"{path}/deposits", external_id=new_id(), amount=1) for _ in range(6)
    ]

    with ThreadPoolExecutor(len(deposits)) as threads:
        with psycopg.connect(deployment.database.admin_url) as connection:
            connection.execute("SELECT FROM wallets FOR UPDATE")
            sent = [threads.submit(deposit) for deposit in deposits]
            eventually(lambda: sum(future.done() for future in sent) == 4)
        answers = [future.result() for future in sent]

    refused = [answer for answer in answers if answer.status_code != 201]
    assert [(a.status_code, a.headers["Retry-After"]) for a in refused] == [(503, "1")] * 4
    assert expect(api.get(path), 200)["available"] == 2
    assert [deposit().status_code for deposit in deposits] == [201] * 6
    assert expect(api.get(path), 200)["available"] == 6


async def test_the_services_stop_even_if_a_database_error_replaces_the_cancellation(way):
    database, settings = way
    is_refreshing = asyncio.Event()

    async def break_when_cancelled():
        is_refreshing.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            del services.router.refresh
            raise psycopg.OperationalError from None

    async with asyncio.timeout(60), services_of(database, **settings) as services:
        services.router.refresh = break_when_cancelled
        await is_refreshing.wait()
    assert "refresh" not in vars(services.router)
