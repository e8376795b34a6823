"""A small command, which tests send through the write path in their own process."""

import asyncio
from contextlib import asynccontextmanager
from uuid import uuid4

import psycopg

from app.ledger.accounts import BANK, PREFUNDED
from app.ledger.commands import Command, Decision, Origin, Request, fingerprint
from app.ledger.events import Fact
from app.ledger.services import open_services
from app.ledger.wallet import Kind
from app.platform.answers import Answer
from app.platform.settings import DatabaseSettings
from tests.support.clusters import rows
from tests.support.deployment import eventually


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
