"""A server that takes OTLP as a collector does, and doubles as fraud scorer and webhook."""

import base64
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        body, answer = self.rfile.read(int(self.headers["Content-Length"])), b""
        if self.path == "/v1/traces":
            self.server.received += body
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.server.spans += [s for scope in resource.scope_spans for s in scope.spans]
        elif self.path == "/score":
            self.server.scored.append(self.headers["traceparent"])
            answer = b'{"decision": "approve"}'
        self.send_response(200)
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


@contextmanager
def running_collector():
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        server.received, server.spans, server.scored = b"", [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.webhook = {"webhook_url": f"{server.url}/events", "webhook_secret": SECRET}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
