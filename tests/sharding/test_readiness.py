"""What /readyz and /metrics say while nodes fail and shards move."""

import psycopg
import pytest
from prometheus_client import REGISTRY

from sharding.metrics import STALE_MAP
from tests.sharding.writes import add, new_keys, services_of
from tests.support.deployment import HTTP, eventually
from tests.support.metrics import Scrape


@pytest.fixture(scope="module")
def urls(cluster):
    processes = [
        cluster.deployment.start_api(route=route, timeout_seconds=1)
        for route in ("direct", "coordinator")
    ]
    yield [process.url for process in processes]
    for process in processes:
        process.kill()


def become(urls, status_code, **fields):
    def has_become(url):
        answer = HTTP.get(f"{url}/readyz")
        return answer.status_code == status_code and fields.items() <= answer.json().items()

    eventually(lambda: all(map(has_become, urls)))


@pytest.mark.drill
@pytest.mark.parametrize("failure", ["killed", "frozen"])
def test_one_failed_worker_degrades_and_the_last_takes_out_of_service(cluster, urls, failure):
    ports = [server.port for server in cluster.local.servers[1:]]
    become(urls, 200, status="ok", nodes=2, nodes_answering=2)
    with getattr(cluster, failure)(ports[0]):
        become(urls, 200, status="degraded", nodes_answering=1)
        for url in urls:
            metrics = eventually(lambda u=url: (m := Scrape(u))("ledger_figures_up") == 0 and m)
            assert metrics("node_up", node=f"127.0.0.1:{ports[0]}") == 0
            assert metrics("outbox_lag_seconds") is None
        with getattr(cluster, failure)(ports[1]):
            become(urls, 503, code="unavailable")
    become(urls, 200, status="ok")
    eventually(lambda: Scrape(urls[0])("ledger_figures_up"))


@pytest.mark.anyio
async def test_a_batch_with_no_direct_route_is_counted(cluster, monkeypatch):
    async def hidden(*_):
        raise psycopg.OperationalError("only the other nodes can reach it")

    def misrouted():
        labels = {"cause": "no_direct_route"}
        return REGISTRY.get_sample_value("bolso_misrouted_batches_total", labels)

    # A dead worker would not do: once it counts as silent, no batch is sent to it at all.
    monkeypatch.setattr("sharding.router.Router._find_worker_url", hidden)
    async with services_of(cluster.database) as services:
        before = misrouted()
        await add(services, new_keys(services, 1)[0])
        assert misrouted() == before + 1


@pytest.mark.drill
@pytest.mark.anyio
async def test_a_batch_sent_by_an_old_map_is_counted(cluster, monkeypatch):
    monkeypatch.setattr("sharding.router.REFRESH_SECONDS", 3600)
    async with services_of(cluster.database) as services:
        moved, stayed = (
            new_keys(services, 1, node=node)[0] for node in services.router.shard_map.workers
        )
        before = STALE_MAP._value.get()
        cluster.move(moved)
        for key in (moved, stayed):
            await add(services, key)
        await services.router.refresh()
        await add(services, moved)
        await services.router.refresh()
        assert STALE_MAP._value.get() == before + 1
