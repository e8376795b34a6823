import pytest

from tests.sharding.own_cluster import own_cluster
from tests.support.client import Client
from tests.support.deployment import deployed


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Not the one that other tests share, since these move its shards and kill its nodes."""
    with own_cluster(tmp_path_factory) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def start_apis(cluster):
    """Gives, for each route, a client of new API processes. They stop at the module's end."""
    deployment = cluster.deployment

    def start(processes=1, **settings):
        return {
            route: Client(
                deployment,
                [deployment.start_api(route=route, **settings).url for _ in range(processes)],
            )
            for route in ("direct", "coordinator")
        }

    yield start
    deployment.stop()


@pytest.fixture(scope="module")
def apis(start_apis):
    return start_apis(processes=2)


@pytest.fixture(scope="module")
def holders(cluster, apis):
    """Funded cardholders, at least two on each worker, by that worker's port."""
    api, by_port = apis["direct"], {server.port: [] for server in cluster.local.servers[1:]}
    employer = api.employer()
    while min(map(len, by_port.values())) < 2:
        holder = api.give(api.holder(employer), meal=1_000_000)
        by_port[cluster.place_of(holder.uuid)[1]].append(holder)
    return by_port


@pytest.fixture(scope="session")
def plain_database(postgres_servers, tmp_path_factory):
    with deployed(postgres_servers, tmp_path_factory.mktemp("plain")) as deployment:
        yield deployment.database


@pytest.fixture(params=["plain", "direct", "coordinator"])
def way(request):
    """Each way that a write can travel: a database, and the settings for it."""
    if request.param == "plain":
        return request.getfixturevalue("plain_database"), {}
    return request.getfixturevalue("cluster").database, {"route": request.param}
