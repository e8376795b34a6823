import pytest

from sharding.local.cluster import LocalCluster
from tests.conftest import NO_CITUS
from tests.sharding.scene import Cluster
from tests.support.client import Client
from tests.support.clusters import Database, machine_has_citus
from tests.support.deployment import Deployment


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Not the one that other tests share, since these move its shards and kill its nodes."""
    if not machine_has_citus():
        pytest.skip(NO_CITUS)
    local = LocalCluster(tmp_path_factory.mktemp("cluster"), workers=2)
    with local.running():
        database = Database([server.url("bolso") for server in local.servers], local.service_url)
        deployment = Deployment(database, tmp_path_factory.mktemp("deployment"))
        try:
            yield Cluster(local, deployment)
        finally:
            deployment.stop()


@pytest.fixture(scope="session")
def apis(cluster):
    """For each route, a client of two API processes."""
    deployment = cluster.deployment
    # A sink with no relay keeps the worker from emptying the outbox, which writes to every shard.
    cluster.database.rows("INSERT INTO sinks VALUES (1, now(), NULL, 'idle', 'webhook', '')")
    deployment.start("worker")
    return {
        route: Client(deployment, [deployment.start_api(route=route).url for _ in range(2)])
        for route in ("direct", "coordinator")
    }


@pytest.fixture(scope="session")
def holders(cluster, apis):
    """Funded cardholders, some on each worker, by that worker's port at the time of asking."""
    api, made = apis["direct"], []
    employer = api.employer()

    def by_port():
        while True:
            found = {server.port: [] for server in cluster.local.servers[1:]}
            for holder in made:
                found[cluster.place_of(holder.uuid)[1]].append(holder)
            if all(len(group) >= 2 for group in found.values()):
                return found
            made.append(api.holder(employer, meal=1_000_000))

    return by_port


@pytest.fixture(scope="session")
def plain_database(postgres_servers, tmp_path_factory):
    return Deployment(postgres_servers.new_database(), tmp_path_factory.mktemp("plain")).database


@pytest.fixture(params=["plain", "direct", "coordinator"])
def way(request):
    """Each way that a write can travel: a database, and the settings for it."""
    if request.param == "plain":
        return request.getfixturevalue("plain_database"), {}
    return request.getfixturevalue("cluster").database, {"route": request.param}
