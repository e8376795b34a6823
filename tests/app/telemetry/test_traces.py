"""Against a server that takes OTLP as a collector does, and doubles as the fraud scorer."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.client import Client, expect, new_id
from tests.support.deployment import eventually

TRACE, PARENT = "ab" * 16, "cd" * 8


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        body, answer = self.rfile.read(int(self.headers["Content-Length"])), b""
        if self.path == "/v1/traces":
            self.server.received += body
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.server.spans += [s for scope in resource.scope_spans for s in scope.spans]
        else:
            self.server.scored.append(self.headers["traceparent"])
            answer = b'{"decision": "approve"}'
        self.send_response(200)
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


@pytest.fixture
def collector():
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        server.received, server.spans, server.scored = b"", [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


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
    buy(api, holder.card, f"00-{TRACE}-{PARENT}-01")
    expect(api.set_card(holder.card, "blocked"), 200)
    eventually(lambda: "PATCH /v1/cards/{card_token}" in [span.name for span in collector.spans])

    ours = [span for span in collector.spans if span.trace_id.hex() == TRACE]
    *steps, request = ours
    assert (request.name, request.parent_span_id.hex()) == ("POST /v1/authorizations", PARENT)
    assert "till-7" in str(request.attributes)
    assert [s.name for s in steps] == ["queue", "load", "fraud check", "queue", "load", "commit"]
    assert {step.parent_span_id for step in steps} == {request.span_id}
    assert collector.scored == [f"00-{TRACE}-{steps[2].span_id.hex()}-01"]
    assert [s for s in (holder.card, holder.cpf) if s.encode() in collector.received] == []
    assert b"bolso-api" in collector.received
    eventually(lambda: f'"trace_id":"{TRACE}"' in server.log.read_text())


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
