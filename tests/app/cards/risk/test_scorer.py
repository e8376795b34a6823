"""Against a real HTTP server, whose answer depends on the merchant's name."""

import json
import threading
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sharding.local.ports import free_port
from tests.app.cards.purchases.script import play
from tests.support.client import Client, at_once, expect, new_id
from tests.support.deployment import Deployment, eventually

ANSWERS = {
    "fraud": (200, b'{"decision": "decline"}'),
    "error": (500, b'{"decision": "approve"}'),
    "nonsense": (200, b"<html>"),
    "nested": (200, b'{"why": ' + b"[" * 50_000),
    "endless": (200, b" " * 100_000 + b'{"decision": "approve"}'),
}


class Scorer(BaseHTTPRequestHandler):
    def do_POST(self):
        question = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.asked.append(question | {"authorization": self.headers["Authorization"]})
        if question["merchant_name"] == "slow":
            self.server.go_on.wait(60)
        status, body = ANSWERS.get(question["merchant_name"], (200, b'{"decision": "approve"}'))
        with suppress(OSError):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def running(postgres_servers, tmp_path_factory):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Scorer)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    deployment = Deployment(postgres_servers.new_database(), tmp_path_factory.mktemp("scorer"))
    # A question that went through this would get no verdict.
    deployment.environment |= {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}
    scored = partial(
        deployment.start_api, fraud_url=f"http://127.0.0.1:{server.server_port}", fraud_token="s3"
    )
    try:
        server.apis = {
            "patient": Client(deployment, [scored(fraud_deadline_ms=10_000).url]),
            "approve": Client(deployment, [scored().url]),
            "decline": Client(deployment, [scored(fraud_on_failure="decline").url]),
        }
        yield server
    finally:
        deployment.stop()
        server.shutdown()


@pytest.fixture
def scorer(running):
    running.asked, running.go_on = [], threading.Event()
    yield running
    running.go_on.set()


def last_details(api, holder):
    return api.get(f"/v1/wallets/{holder.wallet}/events").json()["data"][-1]["details"]


def test_it_decides_new_requests_and_never_learns_the_card(scorer):
    api = scorer.apis["patient"]
    holder = api.give(api.holder(), meal=100)
    expect(api.buy(holder.card, 5), 201)
    assert expect(api.buy(holder.card, 6, merchant_name="fraud"), 422)["response_code"] == "59"
    assert (api.balances(holder), last_details(api, holder)) == ({"meal": 95}, {"fraud": "scorer"})
    asked = [
        (q["wallet_id"], q["employer_id"], q["amount"], q["authorization"]) for q in scorer.asked
    ]
    assert asked == [(holder.wallet, holder.employer, amount, "Bearer s3") for amount in (5, 6)]
    assert holder.card not in json.dumps(scorer.asked)


def test_it_is_not_asked_about_a_replay_or_what_it_cannot_change(scorer):
    api = scorer.apis["patient"]
    holder = api.give(api.holder(), meal=100)
    play(api, holder, "hold 5; hold 5; hold 5; capture 5; advise 5 alone; buy 999 alone -> 51")
    assert len(scorer.asked) == 1


def test_the_wallet_is_free_while_it_thinks(scorer):
    api = scorer.apis["patient"]
    holder = api.give(api.holder(), meal=100)

    def meanwhile():
        eventually(lambda: scorer.asked)
        play(api, holder, "buy 70")
        scorer.go_on.set()

    slow = partial(api.buy, holder.card, 60, external_id=new_id(), merchant_name="slow")
    *answers, _ = at_once([slow, slow, slow, meanwhile])
    assert [answer.json()["response_code"] for answer in answers] == ["51"] * 3
    assert [question["amount"] for question in scorer.asked] == [60, 70]


@pytest.mark.parametrize("failure", ["slow", "error", "nonsense", "nested", "endless"])
@pytest.mark.parametrize(("policy", "code"), [("approve", "00"), ("decline", "59")])
def test_when_it_fails_the_policy_decides_and_the_event_says_so(scorer, failure, policy, code):
    api = scorer.apis[policy]
    holder = api.give(api.holder(), meal=100)
    assert api.buy(holder.card, 5, merchant_name=failure).json()["response_code"] == code
    assert last_details(api, holder)["fraud"] == "scorer_failed"
