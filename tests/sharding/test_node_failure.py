"""A node is killed or frozen under running API processes, which are never restarted."""

from functools import partial

import pytest

from tests.support.client import Client, at_once, expect, new_id
from tests.support.deployment import eventually


@pytest.fixture(scope="module")
def hasty_apis(cluster):
    deployment = cluster.deployment
    processes = {
        route: deployment.start_api(route=route, timeout_seconds=1)
        for route in ("direct", "coordinator")
    }
    yield {route: Client(deployment, [process.url]) for route, process in processes.items()}
    for process in processes.values():
        process.kill()


def until_served(call):
    """Repeats a request, as a processor would. Any answer but 503 is final."""
    answer = eventually(lambda: (answer := call()).status_code != 503 and answer)
    assert answer.is_success, answer.text
    return answer.json()


def purchase(api, holder):
    return partial(api.buy, holder.card, 1, external_id=new_id())


def read(api, holder):
    return partial(api.get, f"/v1/wallets/{holder.wallet}/balances")


def meal(api, holder):
    return until_served(read(api, holder))["pockets"]["meal"]["available"]


def warm_up(apis, holders):
    """Opens connections that the failure will break, and caches the cards."""
    for api in apis:
        for holder in holders:
            until_served(purchase(api, holder))
            at_once([partial(meal, api, holder)] * 3)


@pytest.mark.parametrize("failure", ["killed", "frozen"])
def test_a_failed_worker_costs_only_its_own_wallets(cluster, hasty_apis, holders, failure):
    (port, [hit, *_]), (_, [spared, *_]) = holders().items()
    apis = list(hasty_apis.values())
    warm_up(apis, [hit, spared])
    before = meal(apis[0], hit)
    purchases = [purchase(api, hit) for api in apis for _ in range(3)]

    with getattr(cluster, failure)(port):
        for answer in at_once([*purchases, *(read(api, hit) for api in apis)]):
            assert (answer.status_code, answer.headers.get("Retry-After")) == (503, "1"), (
                answer.text
            )
        for api in apis:
            until_served(purchase(api, spared))
            until_served(read(api, spared))
            until_served(partial(api.get, "/readyz"))

    for repeat in purchases:
        until_served(repeat)
    assert [meal(api, hit) for api in apis] == [before - len(purchases)] * 2


@pytest.mark.parametrize("failure", ["killed", "frozen"])
def test_direct_purchases_and_reads_outlast_the_coordinator(cluster, hasty_apis, holders, failure):
    (port, [holder, *_]), _ = holders().items()
    direct, indirect = hasty_apis["direct"], hasty_apis["coordinator"]
    warm_up([direct, indirect], [holder])
    before, refused = meal(direct, holder), purchase(indirect, holder)

    with getattr(cluster, failure)(cluster.local.servers[0].port):
        expect(refused(), 503)
        until_served(purchase(direct, holder))
        if failure == "killed":
            expect(read(direct, holder)(), 200)
            # The route to a worker comes back without the coordinator's help.
            with cluster.killed(port):
                for _ in range(3):
                    expect(direct.buy(holder.card, 10**9), 503)
            eventually(lambda: direct.buy(holder.card, 10**9).status_code == 422)

    until_served(refused)
    assert [meal(api, holder) for api in (direct, indirect)] == [before - 2] * 2
