"""The scorer here is a real HTTP server, whose answer depends on the merchant's name."""

import asyncio
import json
import threading
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from app.cards.purchases.rules import NeedsVerdictError
from app.cards.risk.rules import Verdict
from app.cards.risk.scorer import Scorer
from app.cards.risk.settings import ScorerSettings
from sharding.local.ports import free_port
from tests.app.cards.purchases.script import parse, play
from tests.support.client import Client, at_once, expect, new_id
from tests.support.deployment import eventually
from tests.support.memory import EMPLOYER_ID, Memory

ANSWERS = {
    "fraud": (200, b'{"decision": "decline"}'),
    "error": (500, b'{"decision": "approve"}'),
    "nonsense": (200, b"<html>"),
    "nested": (200, b'{"why": ' + b"[" * 50_000),
    "endless": (200, b" " * 100_000 + b'{"decision": "approve"}'),
}


class FraudService(BaseHTTPRequestHandler):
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


@pytest.fixture
def scorer():
    with ThreadingHTTPServer(("127.0.0.1", 0), FraudService) as server:
        server.asked, server.go_on = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.go_on.set()
        server.shutdown()


@pytest.fixture
def scored(api, scorer, monkeypatch):
    """A client of a further API process, which asks the scorer."""
    # A question that went through this proxy would get no verdict.
    monkeypatch.setitem(api.deployment.environment, "http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setitem(api.deployment.environment, "no_proxy", "")
    settings = {"fraud_token": "s3", "fraud_deadline_ms": 10_000, "fraud_on_failure": "decline"}
    process = api.deployment.start_api(fraud_url=scorer.url, **settings)
    monkeypatch.undo()
    yield Client(api.deployment, [process.url])
    process.kill()
    process.wait()


def test_an_api_process_asks_about_new_requests_and_leaves_the_wallet_free(scored, scorer):
    api, holder = scored, scored.give(scored.holder(), meal=105)

    def details():
        return api.get(f"/v1/wallets/{holder.wallet}/events").json()["data"][-1]["details"]

    play(api, holder, "hold 5; hold 5 -> repeat; capture 5; buy 999 alone -> 51")
    for name, why in (("fraud", "scorer"), ("error", "scorer_failed")):
        assert expect(api.buy(holder.card, 6, merchant_name=name), 422)["response_code"] == "59"
        assert (api.balances(holder), details()) == ({"meal": 100}, {"fraud": why})

    def meanwhile():
        eventually(lambda: len(scorer.asked) > 3)
        play(api, holder, "buy 70")
        scorer.go_on.set()

    # Copies of a request share one question.
    slow = partial(api.buy, holder.card, 60, external_id=new_id(), merchant_name="slow")
    *answers, _ = at_once([slow, slow, slow, meanwhile])
    assert [answer.json()["response_code"] for answer in answers] == ["51"] * 3
    asked = [
        (q["wallet_id"], q["employer_id"], q["amount"], q["authorization"]) for q in scorer.asked
    ]
    assert asked == [(holder.wallet, holder.employer, n, "Bearer s3") for n in (5, 6, 6, 60, 70)]
    assert holder.card not in json.dumps(scorer.asked)


@pytest.mark.parametrize("failure", ["slow", "error", "nonsense", "nested", "endless"])
@pytest.mark.parametrize(
    ("policy", "verdict"),
    [({}, Verdict.APPROVE_UNSCORED), ({"fraud_on_failure": "decline"}, Verdict.DECLINE_UNSCORED)],
    ids=["by default", "decline"],
)
def test_when_it_fails_the_policy_decides(scorer, failure, policy, verdict):
    # Only the slow answer may fail by its deadline.
    deadline = 20 if failure == "slow" else 10_000
    settings = ScorerSettings(fraud_url=scorer.url, fraud_deadline_ms=deadline, **policy)

    async def ask():
        async with httpx.AsyncClient(trust_env=False) as client:
            question = {"merchant_name": failure, "correlation_id": "test"}
            return await Scorer(settings, client).verdict("key", question, None)

    assert asyncio.run(ask()) == verdict


def decide(memory, step, verdict):
    endpoint, fields, *_ = parse(step, "p")
    command = memory.command_for(endpoint, "card", **fields)
    command.verdict = verdict
    return memory.respond(command).json()["response_code"]


@pytest.mark.parametrize(
    ("verdict", "code", "why", "left"),
    [
        (Verdict.APPROVE, "00", None, 95),
        (Verdict.DECLINE, "59", "scorer", 100),
        (Verdict.APPROVE_UNSCORED, "00", "scorer_failed", 95),
        (Verdict.DECLINE_UNSCORED, "59", "scorer_failed", 100),
    ],
)
def test_the_verdict_decides_and_the_event_says_why(verdict, code, why, left):
    memory = Memory(meal=100)
    assert decide(memory, "buy 5", verdict) == code
    assert (memory.events[-1].details.get("fraud"), memory.books()["meal"]) == (why, left)
    assert memory.damage() == []


def test_no_verdict_is_needed_for_a_repeat_an_advice_or_a_decline():
    memory = Memory(meal=100)
    with pytest.raises(NeedsVerdictError) as need:
        decide(memory, "hold 5", None)
    assert need.value.employer_id == EMPLOYER_ID
    assert decide(memory, "hold 5", Verdict.APPROVE) == "00"
    steps = ("hold 5", "advise 5 alone", "buy 999 alone")
    assert [decide(memory, step, None) for step in steps] == ["00", "00", "51"]
