"""The load generator, against a server that answers as the test says."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import pytest
from pydantic import HttpUrl

from loadtests.harness import generator, workload
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.percentiles import percentile
from sharding.local.ports import HOST


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        purchase = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.purchases.append(purchase)
        if status := self.server.answer(purchase["card_token"]):
            self.wfile.write(b"HTTP/1.1 %d X\r\nContent-Length: 3\r\n\r\nwhy" % status)
        else:
            self.close_connection = True


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(workload, "load_token", lambda *_: "token")
    monkeypatch.setattr(generator, "BULK_CONNECTIONS", 3)
    monkeypatch.setattr(generator, "PACED_CONNECTIONS", 3)
    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        server.purchases, server.answer = [], lambda _: 201
        server.url = HttpUrl(f"http://{HOST}:{server.server_port}")
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_each_card_gets_one_purchase_with_an_id_of_its_own(server):
    tally = generator.send_all(server.url, "load", range(1, 21))
    assert tally.approved == 20
    assert sorted((p["external_id"], p["card_token"]) for p in server.purchases) == sorted(
        (f"{tally.run}-{number}", f"load-{number}") for number in range(1, 21)
    )


def test_a_paced_run_sends_its_count_and_nothing_early(server):
    timings = generator.send_paced(server.url, "load", 5, rate=200, seconds=0.1)
    assert len(server.purchases) == len(timings.until_answered) == len(timings.arrivals) == 20
    assert min(timings.until_sent) >= 0


@pytest.mark.parametrize("card", ["load-1", "load-20"])
@pytest.mark.parametrize(
    ("status", "words"), [(422, "not an approval: 422 why"), (None, "closed by the API")]
)
def test_anything_but_an_approval_fails_the_run(server, card, status, words):
    server.answer = lambda token: status if token == card else 201
    with pytest.raises(BenchmarkError, match=words):
        generator.send_all(server.url, "load", range(1, 21))


def test_a_server_that_is_silent_or_absent_fails_the_run(server, monkeypatch):
    monkeypatch.setattr(generator, "TIMEOUT_SECONDS", 0.05)
    over = Event()
    server.answer = lambda _: over.wait() and None
    try:
        with pytest.raises(BenchmarkError, match="no answer in"):
            generator.send_all(server.url, "load", [1])
    finally:
        over.set()
    server.shutdown()
    server.server_close()
    with pytest.raises(BenchmarkError, match=r"A socket to .* failed"):
        generator.send_all(server.url, "load", [1])


@pytest.mark.parametrize(("percent", "value"), [(1, 1), (50, 2), (51, 3), (99, 10), (100, 10)])
def test_a_percentile_is_the_value_of_nearest_rank(percent, value):
    assert percentile([10, 2, 3, 1], percent) == value
    assert percentile({10: 25, 2: 25, 3: 25, 1: 25}, percent) == value
