"""A small command, and a cluster whose shards and nodes a test may disturb."""

import asyncio
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from uuid import uuid4

import psutil
import psycopg

from app.ledger.accounts import BANK, PREFUNDED
from app.ledger.commands import Command, Decision, Origin, Request, fingerprint
from app.ledger.events import Fact
from app.ledger.services import open_services
from app.ledger.wallet import Kind
from app.platform.answers import Answer
from app.platform.settings import DatabaseSettings
from sharding.local.children import is_running
from sharding.local.cluster import LocalCluster
from tests.support.clusters import Database, rows
from tests.support.deployment import Deployment, eventually


class Add(Command, kw_only=True):
    amount: int

    def decide(self, wallet, program, now, find):
        legs = {BANK: self.amount, PREFUNDED: -self.amount}
        return Decision(Answer(201, "{}"), Fact(type="deposit", legs=legs))


def add(services, wallet_id, amount=1, command=Add):
    """Starts a write, which opens the wallet if need be."""
    write = command(
        wallet_id=wallet_id,
        kind=Kind.EMPLOYER,
        opens=True,
        origin=Origin("test", "test"),
        request=Request("test", uuid4().hex, fingerprint({})),
        amount=amount,
    )
    return asyncio.ensure_future(services.ledger.submit(write))


def services_of(database, timeout_seconds=60, **settings):
    url = database.service_url
    return open_services(
        DatabaseSettings(database_url=url, timeout_seconds=timeout_seconds, **settings)
    )


def balance(database, wallet_id):
    """Checked against the wallet's events, of which each added one centavo."""
    [(stored, events)] = database.rows(
        "SELECT (SELECT (balances ->> %(account)s)::integer FROM wallets WHERE wallet_id = %(id)s),"
        " (SELECT count(*) FROM ledger_events WHERE wallet_id = %(id)s)",
        {"account": PREFUNDED, "id": wallet_id},
    )
    assert (stored or 0) == events
    return events


def new_keys(services, count, **where):
    """Ids whose shard has the given `shard_id` or `node`."""
    keys = []
    while len(keys) < count:
        shard = services.router.shard_map.locate(key := uuid4())
        if all(getattr(shard, name) == value for name, value in where.items()):
            keys.append(key)
    return keys


async def soon(check):
    return await asyncio.to_thread(eventually, check)


@asynccontextmanager
async def locked(database, wallet_ids):
    with psycopg.connect(database.admin_url) as connection:
        for wallet_id in wallet_ids:
            connection.execute("SELECT FROM wallets WHERE wallet_id = %s FOR UPDATE", [wallet_id])
        yield


def sessions(database, where="true"):
    """How many of this database's sessions, on all nodes, meet the condition."""
    query = f"SELECT FROM pg_stat_activity WHERE datname = current_database() AND {where}"
    return sum(len(rows(url, query)) for url in database.node_urls)


@dataclass
class Cluster:
    local: LocalCluster
    deployment: Deployment

    @property
    def database(self) -> Database:
        return self.deployment.database

    def place_of(self, key):
        """The key's shard, and the port of the worker that has it."""
        return self.database.rows(
            "SELECT shardid, nodeport FROM pg_dist_shard_placement"
            " WHERE shardid = get_shard_id_for_distribution_column('wallets', %s::uuid)",
            [key],
        )[0]

    def node_id(self, port):
        return self.database.value("SELECT nodeid FROM pg_dist_node WHERE nodeport = %s", [port])

    def move(self, key):
        """Moves the key's shard to the other worker, online, and returns that one's port."""
        shard, source = self.place_of(key)
        [target] = {server.port for server in self.local.servers[1:]} - {source}
        nodes = f"{self.node_id(source)}, {self.node_id(target)}"
        self.database.rows(f"SELECT citus_move_shard_placement({shard}, {nodes})")
        return target

    @contextmanager
    def frozen(self, port):
        processes = self._freeze(self._server(port))
        try:
            yield
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    @contextmanager
    def killed(self, port):
        server = self._server(port)
        processes = self._freeze(server)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        server.process.wait()
        eventually(lambda: not any(map(is_running, processes)))
        try:
            yield
        finally:
            server.start(self.local.children)
            server.wait_until_ready()

    def _server(self, port):
        return next(server for server in self.local.servers if server.port == port)

    @staticmethod
    def _freeze(server):
        # The postmaster first, so that it starts no process that we miss.
        postmaster = psutil.Process(server.process.pid)
        postmaster.suspend()
        eventually(lambda: postmaster.status() == psutil.STATUS_STOPPED)
        children = postmaster.children()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.suspend()
        return [postmaster, *children]
