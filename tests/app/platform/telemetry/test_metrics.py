import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx
import psutil
import psycopg
import pytest
from prometheus_client import Histogram

from app.platform.telemetry.histograms import SECONDS, observe_all
from app.platform.telemetry.traffic import MAX_PROCESSORS
from sharding.local.ports import free_port
from sharding.pools import CONNECTIONS_PER_NODE
from tests.support.client import Client, at_once, expect
from tests.support.deployment import eventually
from tests.support.metrics import Scrape


@pytest.fixture
def alone(idle_api):
    return idle_api, partial(Scrape, idle_api.deployment.api_urls[0])


def once_it_shows(scrape, name):
    return eventually(lambda: (m := scrape())("ledger_figures_up") and m(name) and m, pause=0.25)


def test_observing_many_is_the_same_as_observing_each():
    values = [0, *SECONDS, 99, *(random.Random(n).expovariate(10) for n in range(500))]
    each, many = (Histogram("h", "", buckets=SECONDS, registry=None) for _ in range(2))
    for value in values:
        each.observe(value)
    observe_all(many, values)
    counts = [
        [sample.value for sample in histogram.collect()[0].samples if "created" not in sample.name]
        for histogram in (each, many)
    ]
    assert counts[0] == pytest.approx(counts[1])


def test_requests_and_decisions_are_counted_and_no_callers_text_is_a_label(alone):
    api, scrape = alone
    holder, acme = api.give(api.holder(), meal=100), api.deployment.token("processor", "acme")
    buy = partial(api.buy, holder.card, token=acme, merchant_id="SECRET")
    statuses = [
        buy(60, external_id="SECRET").status_code,
        buy(60, external_id="SECRET").status_code,
        buy(61, external_id="SECRET").status_code,
        buy(60).status_code,
        buy(60, allow_partial=True).status_code,
        api.buy("SECRET", 1, token=acme).status_code,
        api.send("reversals", holder.card, original_external_id="SECRET").status_code,
        api.set_card("SECRET", "blocked", token="SECRET").status_code,
        api.get("/v1/SECRET").status_code,
        api.get("/v1/program", api.deployment.token("auditor", "SECRET")).status_code,
        api.request("PROPFIND", "/v1/authorizations").status_code,
    ]
    assert statuses == [201, 201, 409, 422, 201, 422, 201, 401, 404, 200, 405]

    metrics = scrape()
    requests = partial(metrics, "http_requests_total")
    by_acme = {"route": "/v1/authorizations", "processor": "acme"}
    assert [requests(**by_acme, status=s) for s in ("201", "409", "422", "503")] == [3, 1, 2, 0]
    assert metrics("http_request_duration_seconds_count", **by_acme) == 6
    assert requests(method="PATCH", route="/v1/cards/{card_token}", status="401") == 1
    assert (requests(route="other"), requests(method="other")) == (1, 1)
    decisions = {
        tuple(sample.labels[name] for name in ("type", "outcome", "reason")): sample.value
        for sample in metrics.samples
        if sample.name == "bolso_decisions_total"
    }
    assert decisions == {
        ("authorization", "accepted", "approved"): 1,
        ("authorization", "accepted", "partially_approved"): 1,
        ("authorization", "replayed", "approved"): 1,
        ("authorization", "failed", "idempotency_conflict"): 1,
        ("authorization", "declined", "insufficient_funds"): 1,
        ("authorization", "declined", "unknown_card"): 1,
        ("reversal", "accepted", "posted"): 1,
    }
    assert metrics("batch_size_sum") == metrics("queue_wait_seconds_count") >= 7
    assert metrics("misrouted_batches_total") == 0
    assert [w for w in ("SECRET", "PROPFIND", holder.card, holder.uuid) if w in metrics.text] == []

    for number in range(MAX_PROCESSORS + 5):
        buy(0, token=api.deployment.token("processor", f"processor-{number}"))
    metrics = scrape()
    assert len(metrics.values_of("processor") - {"", "other", "pomelo", "stripe"}) == MAX_PROCESSORS
    assert metrics("http_requests_total", processor="other") == 6


def test_a_locked_wallet_shows_as_conflicts_and_pool_use(alone):
    api, scrape = alone
    holder = api.give(api.holder(), meal=100)
    assert scrape()("conflicts_total") == 0
    with ThreadPoolExecutor() as threads:
        with psycopg.connect(api.database.admin_url) as connection:
            connection.execute("SELECT FROM wallets WHERE wallet_id = %s FOR UPDATE", [holder.uuid])
            purchase = threads.submit(api.buy, holder.card, 1)
            eventually(lambda: scrape()("conflicts_total", kind="lock"))
            eventually(lambda: scrape()("pool_connections_in_use"))
        expect(purchase.result(), 201)
    expect(api.get("/v1/reports/trial-balance"), 200)
    eventually(lambda: scrape()("pool_connections_in_use") == 0)


@pytest.mark.both_engines
def test_the_ledgers_figures_follow_the_database(alone):
    api, scrape = alone
    metrics = once_it_shows(scrape, "ledger_figures_up")
    for name in ("outbox_lag_seconds", "pending_orders", "last_close_timestamp_seconds"):
        assert metrics(name) == 0

    holder = api.holder(api.employer(10_000))
    item = {"wallet_id": holder.wallet, "pocket": "meal", "amount": 1}
    for items in ([item], [item] * 1500):
        expect(api.order(holder.employer, items), 202)
    api.database.rows("UPDATE outbox SET created_at = now() - interval '1 day'")
    api.database.rows(
        "INSERT INTO closed_days (day, ends_at, closed_at, events, chains, digest)"
        " VALUES ('2026-01-01', now(), to_timestamp(1000), 0, '', '')"
    )
    api.database.rows(
        "INSERT INTO verifications (finished_at, faults, events)"
        " VALUES (to_timestamp(3000), 2, 9), (to_timestamp(2000), 7, 9)"
    )
    metrics = once_it_shows(scrape, "last_verification_faults")
    assert metrics("last_verification_faults") == 2
    assert metrics("last_verification_timestamp_seconds") == 3000
    assert metrics("last_close_timestamp_seconds") == 1000
    assert metrics("pending_orders") == 2
    assert metrics("pending_order_age_seconds") > 0
    assert metrics("outbox_events") == api.database.value("SELECT count(*) FROM outbox")
    assert 86_400 <= metrics("outbox_lag_seconds") < 90_000

    port = free_port()
    api.deployment.start("worker", f"--metrics-port={port}")
    eventually(lambda: scrape()("pending_orders") == 0)
    assert Scrape(f"http://127.0.0.1:{port}")("batch_size_sum") >= 1501
    second = api.deployment.run("worker", f"--metrics-port={port}")
    assert second.stderr.startswith(f"bolso: Metrics can't be served on 127.0.0.1:{port}")


@pytest.mark.both_engines
def test_a_large_backlog_is_estimated(alone):
    api, scrape = alone
    api.database.rows(
        "INSERT INTO outbox (wallet_id, sequence, created_at)"
        " SELECT md5(n::text)::uuid, 1, now() - interval '1 day' FROM generate_series(1, 200000) n"
    )
    metrics = once_it_shows(scrape, "outbox_events")
    assert metrics("outbox_events") == pytest.approx(200_000, rel=0.5)
    assert metrics("outbox_lag_seconds") >= 86_400


@pytest.mark.drill
def test_each_process_reports_the_sums_of_all_even_after_one_dies(deploy, postgres_servers):
    deployment, port = deploy(postgres_servers), free_port()
    url = f"http://127.0.0.1:{port}"
    server = psutil.Process(deployment.start("serve", f"--port={port}", "--processes=2").pid)

    def listeners():
        return [child for child in server.children() if "spawn_main" in str(child.cmdline())]

    def both_are_up():
        try:
            return (
                Scrape(url)("pool_connections_limit", pool="coordinator")
                == 2 * CONNECTIONS_PER_NODE
            )
        except httpx.TransportError:
            return False

    def counted():
        return Scrape(url)("decisions_total")

    try:
        eventually(both_are_up)
        api = Client(deployment, [url])
        api.http.headers["Connection"] = "close"
        card = api.give(api.holder(), meal=1000).card
        for paused, total in zip(listeners(), (7, 14), strict=True):
            paused.suspend()
            for _ in range(7):
                expect(api.buy(card, 1), 201)
            eventually(lambda total=total: counted() == total)
            paused.resume()

        def raced():
            at_once([partial(api.buy, card, 0)] * 16)
            return Scrape(url)("conflicts_total", kind="version")

        eventually(raced)
        events = "SELECT count(*) FROM ledger_events WHERE scope = 'authorization'"
        total = api.database.value(events)
        eventually(lambda: counted() == total)

        victim = listeners()[0]
        folder = Path(victim.environ()["PROMETHEUS_MULTIPROC_DIR"])
        victim.kill()
        eventually(lambda: not victim.is_running())
        eventually(lambda: len(list(folder.glob("counter_*"))) == 3)
        eventually(both_are_up)
        assert [counted() for _ in range(10)] == [total] * 10
    finally:
        for child in listeners():
            child.resume()
        server.terminate()
        deployment.processes[0].wait(120)
    assert not folder.exists()


def test_metrics_can_be_turned_off(postgres_api):
    server = postgres_api.deployment.start_api(metrics="false")
    assert Client(postgres_api.deployment, [server.url]).get("/metrics").status_code == 404
    server.kill()
