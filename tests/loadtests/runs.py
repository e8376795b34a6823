"""Ways to run a suite in a test, and a proxy that misbehaves."""

import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

import httpx

SUITES = Path(__file__).parents[2] / "loadtests/suites"
# Objectives that a slow machine meets too.
LAX = ("--p99-ms=600000", "--max-failures=0.9")
SHORT = ("--rate=40", "--duration=2", "--warm-up=0")


def run_suite(deployment, out, *arguments, **settings):
    """Returns the exit status and the report."""
    done = deployment.run("load", "run", *arguments, f"--out={out}", "--json", **settings)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


@contextmanager
def locust(environment, *arguments):
    command = [sys.executable, "-m", "locust", "-f", SUITES / "steady.py", *arguments]
    with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def report_in(folder):
    return next((json.loads(path.read_text() or "null") for path in folder.glob("*.json")), None)


@contextmanager
def proxy(api_url, intercept):
    """`intercept(number, body)` sees each card message. It may return the response itself."""
    numbers = count(1)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            answer = intercept(next(numbers), json.loads(body)) if body else None
            answer = answer or api.request(
                self.command, self.path, content=body, headers=dict(self.headers)
            )
            self.send_response(answer.status_code)
            self.send_header("Content-Length", str(len(answer.content)))
            self.end_headers()
            self.wfile.write(answer.content)

        do_POST = do_GET  # noqa: N815

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 512

    with (
        httpx.Client(base_url=api_url, trust_env=False, timeout=60) as api,
        Server(("127.0.0.1", 0), Handler) as server,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
