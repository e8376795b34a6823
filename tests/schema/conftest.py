from dataclasses import dataclass

import pytest

from tests.support.client import Client, Holder, expect
from tests.support.clusters import Database
from tests.support.deployment import deployed


@dataclass
class Ledger:
    """Has rows in every table, for two employers, and no process running."""

    database: Database
    holders: list[Holder]


def _ledger(servers, folder):
    with deployed(servers, folder) as deployment:
        deployment.start("worker")
        api = Client(deployment, [deployment.start_api().url])
        holders = [api.holder(meal=1_000) for _ in range(2)]
        for holder in holders:
            expect(api.buy(holder.card, 100), 201)
        deployment.stop()
        yield Ledger(deployment.database, holders)


@pytest.fixture(scope="session")
def postgres_ledger(postgres_servers, tmp_path_factory):
    yield from _ledger(postgres_servers, tmp_path_factory.mktemp("ledger"))


@pytest.fixture(scope="session")
def citus_ledger(citus_servers, tmp_path_factory):
    yield from _ledger(citus_servers, tmp_path_factory.mktemp("ledger"))


@pytest.fixture
def ledger(request, engine):
    return request.getfixturevalue(f"{engine}_ledger")
