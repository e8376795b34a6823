"""A node is killed or frozen under running API processes, which are never restarted."""

from contextlib import ExitStack
from functools import partial

import pytest

from app.cards.ids import CARD
from tests.support.client import Client, at_once, expect, new_id
from tests.support.deployment import eventually

pytestmark = pytest.mark.drill


@pytest.fixture(scope="module")
def impatient_apis(start_apis):
    return start_apis(timeout_seconds=1)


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
def test_a_failed_worker_costs_only_its_own_wallets(cluster, impatient_apis, holders, failure):
    (port, [hit, *_]), (_, [spared, *_]) = holders.items()
    apis = list(impatient_apis.values())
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
def test_direct_purchases_and_reads_outlast_the_coordinator(
    cluster, impatient_apis, holders, failure
):
    (port, [holder, *_]), _ = holders.items()
    direct, indirect = impatient_apis["direct"], impatient_apis["coordinator"]
    warm_up([direct, indirect], [holder])
    before, refused = meal(direct, holder), purchase(indirect, holder)

    with getattr(cluster, failure)(cluster.local.servers[0].port):
        expect(refused(), 503)
        until_served(purchase(direct, holder))
        if failure == "killed":
            until_served(read(direct, holder))
            # The route to a worker comes back without the coordinator's help.
            with cluster.killed(port):
                for _ in range(3):
                    expect(direct.buy(holder.card, 10**9), 503)
            eventually(lambda: direct.buy(holder.card, 10**9).status_code == 422)

    until_served(refused)
    assert [meal(api, holder) for api in (direct, indirect)] == [before - 2] * 2


def holder_with_its_card_elsewhere(cluster, api):
    """Returns it, and the port of the worker that has only its card's row."""
    employer = api.employer()
    while True:
        holder = api.holder(employer)
        port = cluster.place_of(CARD.derive(holder.card))[1]
        if port != cluster.place_of(holder.uuid)[1]:
            return api.give(holder, meal=1_000), port


@pytest.mark.parametrize("failure", ["killed", "frozen"])
def test_a_card_works_while_the_node_of_its_row_is_down(cluster, apis, impatient_apis, failure):
    holder, port = holder_with_its_card_elsewhere(cluster, apis["direct"])
    with getattr(cluster, failure)(port):
        newcomer = cluster.deployment.start_api()
        for api in (*impatient_apis.values(), Client(cluster.deployment, [newcomer.url])):
            until_served(purchase(api, holder))
        newcomer.kill()
    assert meal(apis["direct"], holder) == 997


def test_a_card_that_was_a_stray_waits_for_the_node_that_has_its_old_messages(
    cluster, apis, impatient_apis
):
    api, impatient = apis["direct"], impatient_apis["direct"]
    holder, port = holder_with_its_card_elsewhere(cluster, api)
    card = next(c for c in iter(new_id, None) if cluster.place_of(CARD.derive(c))[1] == port)
    early = partial(impatient.buy, card, 1, external_id=new_id())
    eventually(lambda: early().status_code == 422)
    expect(api.post(f"/v1/wallets/{holder.wallet}/cards", card_token=card), 201)
    with cluster.killed(port):
        expect(early(), 503)
    eventually(lambda: early().status_code == 422)
    assert meal(api, holder) == 1_000


def test_a_report_is_refused_and_not_kept_waiting_by_a_frozen_worker(cluster, impatient_apis):
    report = partial(impatient_apis["direct"].get, "/v1/reports/trial-balance")
    until_served(report)
    with cluster.frozen(cluster.local.servers[1].port):
        # The client gives up long before the report's own limit.
        expect(report(), 503)
        eventually(lambda: "node does not answer" in expect(report(), 503)["detail"])
    until_served(report)


def test_a_worker_that_returns_before_the_coordinator_is_used_again(
    cluster, impatient_apis, holders
):
    (port, [holder, *_]), _ = holders.items()
    api = impatient_apis["direct"]
    until_served(purchase(api, holder))
    with ExitStack() as coordinator:
        with cluster.killed(port):
            for _ in range(4):
                expect(api.buy(holder.card, 10**9), 503)
            coordinator.enter_context(cluster.killed(cluster.local.servers[0].port))
        until_served(purchase(api, holder))
