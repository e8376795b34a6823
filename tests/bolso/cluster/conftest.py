"""Each module has its own clusters, since its tests change their shards and settings."""

import pytest

from tests.sharding.own_cluster import own_cluster


@pytest.fixture(scope="module")
def citus_cluster(tmp_path_factory):
    with own_cluster(tmp_path_factory, workers=2, spare=1) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def postgres_cluster(tmp_path_factory):
    with own_cluster(tmp_path_factory, workers=0) as cluster:
        yield cluster


@pytest.fixture
def cluster(request, engine):
    return request.getfixturevalue(f"{engine}_cluster")


@pytest.fixture
def api(cluster):
    return cluster.api


@pytest.fixture
def holders(cluster):
    return cluster.holders
