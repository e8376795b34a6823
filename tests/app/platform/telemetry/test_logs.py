import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from functools import partial

import httpx
import msgspec
import pytest

from app.platform.logs import DROPPED, MAX_WAITING_LINES, LogWriter
from sharding.local.ports import free_port
from tests.support.client import Client, at_once, expect
from tests.support.deployment import BOLSO, eventually


def decisions_in(text):
    return [line for line in map(json.loads, text.splitlines()) if line["event"] == "decision"]


def test_each_decision_has_a_line_by_the_time_the_server_stops(deploy, postgres_servers):
    deployment = deploy(postgres_servers)
    server, silent = deployment.start_api(), deployment.start_api(log_decisions="false")
    api = Client(deployment, [server.url])
    holder = api.give(api.holder(), meal=100)
    buy = partial(api.buy, holder.card, merchant_id=holder.cpf, merchant_name=holder.cpf)
    answers = [
        buy(60, external_id='say "hi" \\ é'),
        buy(60, external_id="b"),
        buy(60, external_id="b"),
        api.buy("no-such-card", 5, mcc="5411", external_id="c"),
        api.send("reversals", holder.card, external_id="d", original_external_id="b"),
    ]
    expect(Client(deployment, [silent.url]).buy(holder.card, 1), 201)
    for process in (server, silent):
        process.terminate()
        process.wait(60)

    text = server.log.read_text()
    lines = decisions_in(text)
    fields = ("external_id", "wallet_id", "type", "amount", "mcc", "outcome", "reason")
    assert [tuple(line[name] for name in fields) for line in lines] == [
        ('say "hi" \\ é', holder.wallet, "authorization", 60, "5812", "accepted", "approved"),
        ("b", holder.wallet, "authorization", 60, "5812", "declined", "insufficient_funds"),
        ("b", holder.wallet, "authorization", 60, "5812", "replayed", "insufficient_funds"),
        ("c", None, "authorization", 5, "5411", "declined", "unknown_card"),
        ("d", holder.wallet, "reversal", None, None, "accepted", "no_effect"),
    ]
    assert [line["correlation_id"] for line in lines] == [
        answer.headers["X-Correlation-ID"] for answer in answers
    ]
    assert [s for s in (holder.card, holder.cpf, "no-such-card", api.admin) if s in text] == []
    assert decisions_in(silent.log.read_text()) == []


@pytest.mark.parametrize("blocking", [True, False])
def test_a_reader_that_stalls_costs_lines_and_holds_up_nobody(blocking):
    reading, writing = os.pipe()
    os.set_blocking(writing, blocking)
    writer, before = LogWriter(writing), DROPPED._value.get()
    line, sent = msgspec.Raw(b'"%s"' % (b"x" * 20)), 0
    while DROPPED._value.get() == before:
        for _ in range(MAX_WAITING_LINES):
            writer.add(line)
        writer.flush()
        sent += MAX_WAITING_LINES
    with os.fdopen(reading, "rb") as pipe:
        kept = sent - int(DROPPED._value.get() - before)
        assert {pipe.readline() for _ in range(kept)} == {bytes(line) + b"\n"}
    os.close(writing)


def test_processes_that_share_a_pipe_keep_their_lines_whole():
    script = (
        "import sys, structlog; from app.platform import logs; logs.configure_logs()\n"
        "logs.LAST_WRITE_SECONDS = 60\n"
        "for _ in range(2000): structlog.get_logger().info(sys.argv[1] * 999)"
    )
    reading, writing = os.pipe()
    writers = [subprocess.Popen([sys.executable, "-c", script, c], stderr=writing) for c in "abc"]
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        events = sorted(json.loads(line)["event"] for line in pipe)
    assert [writer.wait() for writer in writers] == [0] * 3
    assert events == [letter * 999 for letter in "abc" for _ in range(2000)]


def test_a_terminal_gets_only_a_few_decisions_a_second(deploy, postgres_servers):
    deployment, port, (screen, terminal) = deploy(postgres_servers), free_port(), pty.openpty()
    command = [*BOLSO, "serve", f"--port={port}"]
    deployment.processes += [subprocess.Popen(command, env=deployment.environment, stderr=terminal)]
    api, shown = Client(deployment, [f"http://127.0.0.1:{port}"]), bytearray()
    os.set_blocking(screen, False)

    def some_were_left_out():
        with suppress(httpx.TransportError, BlockingIOError):
            at_once([partial(api.buy, "no-such-card", 1)] * 30)
            shown.extend(os.read(screen, 1 << 20))
        return b"decisions_left_out" in shown

    eventually(some_were_left_out)
    assert b"unknown_card" in shown
    os.close(screen)
    os.close(terminal)
