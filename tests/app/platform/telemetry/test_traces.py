import pytest

from tests.support.client import Client, expect, new_id
from tests.support.collector import running_collector
from tests.support.deployment import eventually

TRACE, PARENT = "ab" * 16, "cd" * 8


@pytest.fixture
def collector():
    with running_collector() as server:
        yield server


@pytest.fixture
def deployment(deploy, postgres_servers, collector):
    deployment = deploy(postgres_servers)
    deployment.environment |= {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_BSP_SCHEDULE_DELAY": "50",
        "no_proxy": "*",
    }
    return deployment


def buy(api, card, traceparent):
    body = {"external_id": new_id(), "card_token": card, "amount": 1, "mcc": "5812"}
    headers = {"traceparent": traceparent, "X-Correlation-ID": "till-7"}
    answer = api.request(
        "POST", "/v1/authorizations", json=body | {"merchant_id": "shop"}, headers=headers
    )
    expect(answer, 201)


def test_a_purchase_is_traced_through_each_step(deployment, collector):
    server = deployment.start_api(fraud_url=f"{collector.url}/score", fraud_deadline_ms=10_000)
    api = Client(deployment, [server.url])
    holder = api.give(api.holder(), meal=100)
    # A process's first purchase with a scorer is loaded once more, on a wrong guess.
    buy(api, holder.card, "none")
    buy(api, holder.card, f"00-{TRACE}-{PARENT}-01")
    expect(api.set_card(holder.card, "blocked"), 200)
    eventually(lambda: "PATCH /v1/cards/{card_token}" in [span.name for span in collector.spans])

    ours = [span for span in collector.spans if span.trace_id.hex() == TRACE]
    *steps, request = ours
    assert (request.name, request.parent_span_id.hex()) == ("POST /v1/authorizations", PARENT)
    assert "till-7" in str(request.attributes)
    assert [s.name for s in steps] == ["queue", "load", "fraud check", "queue", "load", "commit"]
    assert {step.parent_span_id for step in steps} == {request.span_id}
    assert collector.scored[1:] == [f"00-{TRACE}-{steps[2].span_id.hex()}-01"]
    assert [s for s in (holder.card, holder.cpf) if s.encode() in collector.received] == []
    assert b"bolso-api" in collector.received
    eventually(lambda: f'"trace_id":"{TRACE}"' in server.log.read_text())

    deployment.start("worker", **collector.webhook)
    [delivery] = eventually(
        lambda: [s for s in collector.spans if s.trace_id.hex() == TRACE and s not in ours]
    )
    assert (delivery.name, delivery.parent_span_id) == ("deliver", request.span_id)
    assert b"bolso-worker" in collector.received


def test_past_the_rate_only_what_the_caller_sampled_is_traced(deployment, collector):
    server = deployment.start_api(traces_per_second=0)
    api = Client(deployment, [server.url])
    card = api.give(api.holder(), meal=100).card
    for traceparent in ("nonsense", f"00-{'ef' * 16}-{PARENT}-00", f"00-{TRACE}-{PARENT}-01"):
        buy(api, card, traceparent)
    server.terminate()
    server.wait(60)
    assert {span.trace_id.hex() for span in collector.spans} == {TRACE}


@pytest.mark.parametrize("command", ["serve", "worker"])
def test_what_cannot_be_exported_is_refused_at_the_start(deployment, command):
    deployment.environment["OTEL_EXPORTER_OTLP_PROTOCOL"] = "grpc"
    result = deployment.run(command)
    assert result.stderr == "bolso: OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf.\n"
