"""What `fund` and `enrol` make of each answer that a server, or a gateway before it, can give."""

import json
import shlex
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from app.platform.ids import EMPLOYER
from bolso.cli import cli
from bolso.files import uploads

ORDER = {"id": "ord_1", "total": 500, "created_at": "2027-01-03T15:00:00Z"}
ACCEPTED = 202, ORDER | {"status": "pending"}
PENDING = 200, ORDER | {"status": "pending", "credited": 0}
PAID = 200, ORDER | {"status": "completed", "credited": 500}
ENROLLED = 200, {"created": 1, "existing": 0, "cards": 0}
HANGS_UP = None, {}


def problem(status, code="any"):
    return status, {"code": code, "detail": f"Bolso says {status}."}


def gateway(status):
    return status, {"message": "From a gateway"}


class Scripted(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server = self.server
        status, content = server.answers[min(len(server.requests), len(server.answers) - 1)]
        server.requests.append((self.command, self.path, body))
        if status:
            self.send_response(status)
            kind = "problem+json" if "code" in content else "json"
            self.send_header("Content-Type", f"application/{kind}")
            self.send_header("Retry-After", "7" if status == 429 else "1")
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

    def do_GET(self):
        self.do_POST()

    def log_message(self, *_):
        pass


@pytest.fixture
def run(monkeypatch, tmp_path):
    """The last of the answers is repeated for ever. Pauses are noted, and take no time."""
    (file := tmp_path / "may.csv").write_text("CPF;meal\n")

    def run(command, answers, sleep=None):
        pauses = []
        clock = SimpleNamespace(sleep=sleep or pauses.append, monotonic=lambda: sum(pauses))
        monkeypatch.setattr(uploads, "time", clock)
        with HTTPServer(("127.0.0.1", 0), Scripted) as server:
            server.answers, server.requests = answers, []
            threading.Thread(target=server.serve_forever, args=[0.001], daemon=True).start()
            url = f"http://127.0.0.1:{server.server_port}"
            result = CliRunner().invoke(
                cli,
                [
                    *shlex.split(command),
                    str(file),
                    f"--employer={EMPLOYER.format(EMPLOYER.derive(1))}",
                ],
                env={"BOLSO_API_URL": url, "BOLSO_TOKEN": "any"},
            )
            server.shutdown()
        return SimpleNamespace(
            status=result.exit_code, said=result.output, requests=server.requests, pauses=pauses
        )

    return run


@pytest.mark.parametrize(
    ("answers", "status", "words"),
    [
        ([ACCEPTED, PENDING, PAID], 0, "has credited R$ 5,00"),
        ([HANGS_UP, gateway(504), problem(500), ACCEPTED, problem(429), PAID], 0, "has credited"),
        ([*[problem(503)] * 20, ACCEPTED, PAID], 0, "has credited"),
        ([problem(422, "insufficient_funds")], 1, "After a deposit"),
        ([HANGS_UP, problem(409, "idempotency_conflict")], 1, "This file is not paid"),
        ([problem(429), problem(401)], 2, "Bolso says 401"),
        ([gateway(403)], 2, "answered 403"),
        # The first try may have placed the order.
        ([HANGS_UP, problem(401)], 3, "same command again"),
        ([problem(503), gateway(400)], 3, "same command again"),
        ([ACCEPTED, problem(401)], 3, "same command again"),
        ([ACCEPTED, problem(400)], 3, "same command again"),
        ([ACCEPTED, PENDING], 3, "waits for `bolso worker`"),
        ([HANGS_UP], 3, "does not answer"),
        ([problem(429)], 3, "Bolso says 429"),
        ([problem(503)], 3, "Bolso says 503"),
        ([gateway(200)], 3, "same command again"),
    ],
)
def test_the_exit_status_tells_whether_the_file_is_paid(run, answers, status, words):
    done = run("fund --external-id=may --wait=25", answers)
    assert (done.status, words in done.said) == (status, True), done.said
    assert len({request for request in done.requests if request[0] == "POST"}) == 1


@pytest.mark.parametrize(
    "command",
    [
        *("fund", "fund --external-id=", "fund --external-id= --dry-run"),
        *("fund --external-id --dry-run", "fund --external-id 'may '"),
    ],
)
def test_nothing_is_sent_without_an_id(run, command):
    done = run(command, [ACCEPTED, PAID])
    assert (done.status, done.requests) == (2, [])


@pytest.mark.parametrize(
    ("command", "answers"), [("fund --external-id=may", [ACCEPTED, PAID]), ("enrol", [ENROLLED])]
)
def test_a_rate_limit_is_waited_out(run, command, answers):
    done = run(command, [problem(429)] * 10 + answers)
    assert (done.status, done.pauses) == (0, [7] * 10)


def test_an_interrupted_run_does_not_pass_for_paid_or_refused(run):
    def ctrl_c(_):
        raise KeyboardInterrupt

    done = run("fund --external-id=may", [ACCEPTED, PENDING], sleep=ctrl_c)
    assert (done.status, "same command again" in done.said) == (130, True)


@pytest.mark.parametrize("out", ["clearing.csv", "missing/differences.csv"])
def test_differences_are_not_written_over_the_clearing_file_or_nowhere(tmp_path, out):
    (file := tmp_path / "clearing.csv").write_text("NSU;Valor\n")
    options = ["--date=2027-01-04", f"--out={tmp_path / out}"]
    assert CliRunner().invoke(cli, ["reconcile", str(file), *options]).exit_code == 2
    assert file.read_text() == "NSU;Valor\n"
