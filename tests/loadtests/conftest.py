import pytest

from tests.support.client import Client
from tests.support.deployment import Deployment


def _seeded(servers, tmp_path_factory):
    deployment = Deployment(servers.new_database(), tmp_path_factory.mktemp("suites"))
    try:
        deployment.start("worker")
        url = deployment.environment["BOLSO_API_URL"] = deployment.start_api().url
        assert deployment.run("load", "seed", "--wallets=50").returncode == 0
        yield Client(deployment, [url])
    finally:
        deployment.stop()


@pytest.fixture(scope="module")
def plain_ledger(postgres_servers, tmp_path_factory):
    yield from _seeded(postgres_servers, tmp_path_factory)


@pytest.fixture(scope="module")
def citus_ledger(citus_servers, tmp_path_factory):
    yield from _seeded(citus_servers, tmp_path_factory)
