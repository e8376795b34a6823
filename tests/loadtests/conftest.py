import pytest

from tests.support.client import Client
from tests.support.deployment import deployed


def _seeded(servers, tmp_path_factory):
    with deployed(servers, tmp_path_factory.mktemp("seeded")) as deployment:
        # The meters find a worker by its command line.
        deployment.forks = False
        deployment.start("worker")
        url = deployment.environment["BOLSO_API_URL"] = deployment.start_api().url
        assert deployment.run("load", "seed", "--wallets=50").returncode == 0
        yield Client(deployment, [url])


@pytest.fixture(scope="module")
def plain_ledger(postgres_servers, tmp_path_factory):
    yield from _seeded(postgres_servers, tmp_path_factory)


@pytest.fixture(scope="module")
def citus_ledger(citus_servers, tmp_path_factory):
    yield from _seeded(citus_servers, tmp_path_factory)
