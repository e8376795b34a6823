import asyncio
import socket
from contextlib import asynccontextmanager
from uuid import uuid4

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from schema.migrate import migrate
from sharding import router
from tests.sharding.writes import add, balance, new_keys, services_of, soon
from tests.support.clusters import rows

pytestmark = pytest.mark.anyio


async def port_written_to(services, wallet_id):
    return (await backend_written_on(services, wallet_id))[0]


async def backend_written_on(services, wallet_id):
    backends, connection = [], services.router.connection

    @asynccontextmanager
    async def watched(node, *args, **options):
        async with connection(node, *args, **options) as opened:
            if node:
                backends.append((opened.info.port, opened.info.backend_pid))
            yield opened

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(services.router, "connection", watched)
        await add(services, wallet_id)
    return backends[-1]


async def until_written_to(services, wallet_id, port):
    async with asyncio.timeout(60):
        while await port_written_to(services, wallet_id) != port:  # noqa: ASYNC110
            await asyncio.sleep(0.05)


@pytest.fixture
def divert(monkeypatch):
    """Makes the workers' addresses lead to another port for us, but not for the coordinator."""

    def to_port(port):
        monkeypatch.setattr(router, "url_of_node", lambda url, _: make_conninfo(url, port=port))

    return to_port


@pytest.mark.parametrize("route", ["direct", "coordinator"])
async def test_a_write_goes_to_its_worker_unless_told_otherwise(cluster, route):
    async with services_of(cluster.database, route=route) as services:
        coordinator, *workers = (server.port for server in cluster.local.servers)
        for port in workers:
            [wallet] = new_keys(services, 1, node=("127.0.0.1", port))
            await until_written_to(services, wallet, port if route == "direct" else coordinator)


async def test_writes_keep_their_backend_while_other_calls_come_and_go(cluster):
    async with services_of(cluster.database) as services:
        node = min(services.router.shard_map.workers)
        [wallet] = new_keys(services, 1, node=node)
        first = await backend_written_on(services, wallet)
        async with services.router.connection(node, 60):
            assert await backend_written_on(services, wallet) == first
        assert await backend_written_on(services, wallet) == first


@pytest.mark.parametrize("silent", [False, True], ids=["refused", "silent"])
async def test_the_coordinator_stands_in_until_workers_can_be_reached(
    cluster, divert, monkeypatch, silent
):
    with socket.socket() as dead_end:
        dead_end.bind(("127.0.0.1", 0))
        if silent:
            dead_end.listen()
        divert(dead_end.getsockname()[1])
        async with services_of(cluster.database) as services:
            wallet = uuid4()
            assert await port_written_to(services, wallet) == cluster.local.servers[0].port
            assert balance(cluster.database, wallet) == 1
            monkeypatch.undo()
            await until_written_to(services, wallet, cluster.place_of(wallet)[1])


async def test_an_address_that_leads_to_another_ledger_is_not_used(
    cluster, postgres_servers, divert
):
    login = conninfo_to_dict(cluster.database.service_url)
    rows(postgres_servers.urls[0], f"DROP DATABASE IF EXISTS {login['dbname']}")
    rows(postgres_servers.urls[0], f"CREATE DATABASE {login['dbname']}")
    twin = make_conninfo(postgres_servers.urls[0], dbname=login["dbname"])
    migrate(twin, make_conninfo(twin, user=login["user"], password=login["password"]))

    divert(conninfo_to_dict(twin)["port"])
    async with services_of(cluster.database) as services:
        await add(services, wallet := uuid4())
    assert balance(cluster.database, wallet) == 1
    assert rows(twin, "TABLE wallets") == []


@pytest.mark.drill
async def test_a_move_under_load_fails_no_write_with_a_fresh_map_or_a_stale_one(
    cluster, monkeypatch
):
    database = cluster.database
    async with services_of(database) as fresh, services_of(database) as stale:
        monkeypatch.setattr(stale.router, "refresh", lambda: asyncio.sleep(0))
        shard = fresh.router.shard_map.locate(uuid4())
        # Neighbours share batches with the wallets that leave, so those batches span two nodes.
        wallets = new_keys(fresh, 3, shard_id=shard.shard_id) + new_keys(fresh, 3, node=shard.node)
        move = asyncio.create_task(asyncio.to_thread(cluster.move, wallets[0]))

        rounds = rounds_after = 0
        while rounds_after < 10:
            rounds_after += move.done()
            await asyncio.gather(*(add(s, wallet) for s in (fresh, stale) for wallet in wallets))
            rounds += 1
            await asyncio.sleep(0.02)

        assert rounds > rounds_after
        assert {balance(database, wallet) for wallet in wallets} == {2 * rounds}
        target = await move
        await soon(lambda: fresh.router.shard_map.locate(wallets[0]).node.port == target)
        await until_written_to(fresh, wallets[0], target)
        await until_written_to(stale, wallets[0], shard.node.port)


@pytest.mark.drill
@pytest.mark.parametrize("login_seconds", [1, 600], ids=["slow", "never"])
async def test_a_worker_that_is_back_waits_a_while_for_its_direct_route(
    cluster, monkeypatch, login_seconds
):
    find = router.Router._find_worker_url

    async def slowly(self, node):
        url = await find(self, node)
        await asyncio.sleep(login_seconds)
        return url

    async with services_of(cluster.database) as services:
        routes, [node, *_] = services.router, services.router.shard_map.workers
        monkeypatch.setattr(router.Router, "_find_worker_url", slowly)
        monkeypatch.setattr(router, "CONNECT_SECONDS", 5)
        with cluster.killed(node.port):
            await routes.liveness.check(node)
            await soon(lambda: node in routes.liveness.silent and node not in routes._workers)
        await soon(lambda: node not in routes.liveness.silent)
        assert (node in routes._workers) == (login_seconds == 1)
