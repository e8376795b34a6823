import asyncio
import json
import re
from pathlib import Path
from uuid import UUID

import jsonschema_rs
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from app.cards.ids import CARD
from app.events import envelope, traces
from app.events.delivery import Delivery, EventRange
from app.events.settings import WebhookSettings
from app.events.sinks.webhook import open_webhook
from app.ledger.commands import DONE, Command, Decision, Origin
from app.ledger.event_types import EventType, event_types
from app.ledger.events import Fact
from app.ledger.services import open_services
from app.platform.settings import DatabaseSettings
from tests.app.events.consumers import assert_gets_everything
from tests.support.client import expect, new_id
from tests.support.deployment import eventually

ROOT = Path(__file__).parents[3]
SCHEMA = json.loads((ROOT / "docs/event.schema.json").read_text())
TRACE, SPAN = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = f"00-{TRACE}-{SPAN}-01"


def test_the_documented_schema_is_the_codes():
    assert envelope.schema() == SCHEMA, "Run: bolso events schema > docs/event.schema.json"


def test_events_match_the_docs_and_the_api_and_hold_no_token_or_cpf(plain_ledger, receiver):
    ledger = plain_ledger
    ledger.worker(**receiver.settings)
    holder, stray = ledger.holder(meal=10_000), new_id()
    named_by_cpf = {"external_id": "e-529.982.247-25", "cpf": "52998224725", "name": "Titular"}
    expect(ledger.post("/v1/wallets", employer_id=holder.employer, **named_by_cpf), 201)
    ledger.buy(stray, 1)
    ledger.buy(holder.card, 10**9)
    ledger.buy(holder.card, 0)
    ledger.buy(holder.card, 500, external_id="held", capture=False)
    bought = expect(ledger.buy(holder.card, 3_590, external_id="lunch"), 201)["transaction_id"]
    ledger.send("captures", holder.card, original_external_id="held", amount=400)
    for endpoint in ("refunds", "reversals", "chargebacks"):
        expect(ledger.send(endpoint, holder.card, original_external_id="lunch", amount=1), 201)
    ledger.give(holder, free=1)
    ledger.set_card(holder.card, "blocked")
    assert_gets_everything(ledger.database, receiver.events)

    events, validator = receiver.events(), jsonschema_rs.validator_for(SCHEMA)
    for event in events:
        validator.validate(event)
    documented = set(re.findall(r"bolso\.[a-z_]+", (ROOT / "docs/events.md").read_text()))
    types = {event["type"] for event in events}
    assert len(types) == 16
    assert types <= documented
    hashed = CARD.derive(holder.card).hex[:8]
    for private in (holder.card, hashed, stray, holder.cpf, "529.982", "52998224725", "Titular"):
        assert private not in json.dumps(events)

    [lunch] = [event for event in events if event["id"] == bought]
    stored = ledger.get(f"/v1/transactions/{bought}").json()
    assert (lunch["type"], lunch["time"]) == ("bolso.purchase", stored["created_at"])
    assert lunch["subject"] == lunch["data"]["wallet_id"] == holder.wallet
    assert lunch["data"]["balances"] == {"meal": {"available": 5_910, "held": 500, "owed": 0}}
    shared = stored.keys() & lunch["data"].keys()
    assert {"legs", "hash", "external_id", "sequence"} <= shared
    assert {key: lunch["data"][key] for key in shared} == {key: stored[key] for key in shared}
    [deposit] = [event for event in events if event["type"] == "bolso.deposit"]
    assert deposit["subject"] == holder.employer
    assert deposit["data"]["balances"]["employer:prefunded"]["available"] == 10_000


class Novelty(Command):
    def decide(self, wallet, program, now, find):
        return Decision(DONE, Fact(type="novelty"))


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(traces, "_tracer", provider.get_tracer("test"))
    return exporter


def test_a_requests_trace_goes_on_through_each_sink(
    ledger, new_receiver, topic, spans, monkeypatch
):
    monkeypatch.setitem(event_types(), "novelty", EventType("novelty"))
    holder, ours, theirs = ledger.holder(), new_receiver().listen(), new_receiver().listen()
    wallet_id = UUID(holder.uuid)

    async def write_and_deliver():
        settings = DatabaseSettings(database_url=ledger.database.service_url, timeout_seconds=60)
        async with open_services(settings) as services:
            for trace in (TRACEPARENT, None):
                origin = Origin("test", "test", trace)
                await services.ledger.submit(Novelty(wallet_id=wallet_id, kind=None, origin=origin))
            [times] = ledger.database.rows("SELECT min(created_at), max(created_at) FROM outbox")
            async with open_webhook(WebhookSettings(**ours.settings)) as sink:
                await Delivery(services, sink).send(
                    [EventRange(wallet_id, 3, 4, *times, traced=True)]
                )

    asyncio.run(write_and_deliver())
    [span] = spans.get_finished_spans()
    assert (span.parent.trace_id, span.parent.span_id) == (int(TRACE, 16), int(SPAN, 16))
    traced, untraced = ours.events()
    assert traced["type"] == "bolso.novelty"
    assert traced["traceparent"] == f"00-{TRACE}-{span.context.span_id:016x}-01"
    assert ours.headers[traced["id"]]["traceparent"] == traced["traceparent"]
    assert "traceparent" not in untraced

    # The second sink finds the trace in the row that the first left for it.
    ledger.events("register", **theirs.settings)
    for consumer in (topic, theirs):
        ledger.worker(**consumer.settings)
        assert_gets_everything(ledger.database, consumer.events)
        assert [e["traceparent"] for e in consumer.events() if "traceparent" in e] == [TRACEPARENT]
        eventually(lambda: not ledger.database.rows("SELECT FROM outbox WHERE sink = 0"))
