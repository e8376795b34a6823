"""The protocol alone, on real sockets. The tests run the sweep, so none waits for a clock."""

import asyncio
import json
import shutil
import socket
import ssl
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPResponse
from threading import Thread

import pytest
import uvicorn

from app.platform.server import connections
from app.platform.server.connections import (
    MAX_HEAD_BYTES,
    MAX_HEADERS,
    MAX_PIPELINED,
    PROGRESS_BYTES,
    STALL_SECONDS,
)
from app.platform.server.protocol import CoalescingHttp
from app.platform.server.shedding import Shedding
from sharding.local.ports import HOST, free_port
from tests.support.deployment import eventually

IDLE_SECONDS = 75
GET = b"GET / HTTP/1.1\r\n\r\n"


def post(size, path="/"):
    return f"POST {path} HTTP/1.1\r\nContent-Length: {size}\r\n\r\n".encode()


class Server:
    """Answers with the size of the body. `/early` does not read it, and `/slow` first waits."""

    def __init__(self, stack, **options):
        self._stack, self._port, self.go_on = stack, free_port(), asyncio.Event()
        self.uvicorn = uvicorn.Server(
            uvicorn.Config(
                self._app,
                HOST,
                self._port,
                http=CoalescingHttp,
                loop="app.platform.server.accepting:EagerLoop",
                interface="asgi3",
                timeout_keep_alive=IDLE_SECONDS,
                log_config=None,
                **options,
            )
        )

    async def _app(self, scope, receive, send):
        if scope["type"] == "lifespan":
            self.loop = asyncio.get_running_loop()
            scope["state"]["shedding"] = Shedding([], lambda: False)
            return
        if scope["path"] == "/slow":
            await self.go_on.wait()
        size, message = 0, {"more_body": scope["path"] != "/early"}
        while message.get("more_body"):
            size += len((message := await receive()).get("body", b""))
        body = bytes(32 * 1024 * 1024) if scope["path"] == "/large" else b"%d" % size
        headers = [(b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    @property
    def open(self):
        return len(self.uvicorn.server_state.connections)

    def connect(self, sent=b""):
        connection = self._stack.enter_context(socket.create_connection((HOST, self._port), 60))
        connection.sendall(sent)
        return connection

    def wait(self, seconds):
        async def sweep():
            # Lets the server take what has been sent.
            for _ in range(20):
                await asyncio.sleep(0.001)
            for _ in range(seconds):
                if self.open:
                    connections._sweep(self.uvicorn.server_state)
                await asyncio.sleep(0)
            await asyncio.sleep(0.001)

        asyncio.run_coroutine_threadsafe(sweep(), self.loop).result()


@contextmanager
def serving(**options):
    with ExitStack() as stack:
        server = Server(stack, **options)
        (thread := Thread(target=server.uvicorn.run)).start()
        stack.callback(thread.join)
        stack.callback(vars(server.uvicorn).update, should_exit=True, force_exit=True)
        eventually(lambda: server.uvicorn.started, pause=0.01)
        yield server


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(connections, "TICK", 3600)
    monkeypatch.setattr(connections.traffic, "request", lambda *_: None)
    with serving() as server:
        yield server


def answer(connection):
    response = HTTPResponse(connection)
    response.begin()
    content = json.loads(response.read())
    return content if response.status == 200 else (response.status, content["code"])


def rest(connection):
    """All that comes until the server closes."""
    received = b""
    with suppress(ConnectionResetError):
        while more := connection.recv(1024 * 1024):
            received += more
    return received


def test_headers_may_reach_their_limits(server):
    head = b"GET / HTTP/1.1\r\n" + b"a: b\r\n" * (MAX_HEADERS - 1) + b"b: "
    connection = server.connect()
    for _ in range(3):
        connection.sendall(head.ljust(MAX_HEAD_BYTES - 4, b"x") + b"\r\n\r\n")
        assert answer(connection) == 0


def test_more_headers_get_431_though_the_client_sends_all_before_it_reads(server):
    for head in [
        b"GET / HTTP/1.1\r\na: " + b"x" * (MAX_HEAD_BYTES + 8192),
        b"GET / HTTP/1.1\r\na: " + b"x" * 32 * 1024 * 1024,
        b"GET / HTTP/1.1" + b"\r\na: b" * (MAX_HEADERS + 1),
        b"GET / HTTP/1.1" + b"\r\na:" * 1_000_000,
        b"GET /?" + b"x" * 1_000_000 + b" HTTP/1.1",
        b"\r\n" * 1_000_000 + b"GET / HTTP/1.1",
    ]:
        connection = server.connect(GET)
        assert answer(connection) == 0
        connection.sendall(head + b"\r\n\r\n" + GET)
        assert answer(connection) == (431, "headers_too_large")
        assert rest(connection) == b""


def test_trailers_are_bounded_too(server):
    head = b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n"
    assert answer(server.connect(head + b"a: b\r\n\r\n")) == 1
    assert rest(server.connect(head + b"a: " + b"x" * 2 * MAX_HEAD_BYTES + b"\r\n\r\n")) == b""


def test_a_long_pipeline_is_answered_up_to_its_limit_and_then_closed(server):
    answers = rest(server.connect(GET * 200))
    assert answers.count(b"HTTP/1.1 ") == answers.count(b" 200 OK") == MAX_PIPELINED + 1


def test_a_refused_body_is_discarded_only_up_to_a_limit(server, monkeypatch):
    monkeypatch.setattr(connections, "MAX_DISCARDED_BYTES", 1_000_000)
    connection = server.connect(post(1_000_000, "/early") + bytes(1_000_000))
    assert answer(connection) == 0
    connection.sendall(post(10**12, "/early"))
    assert answer(connection) == 0
    with pytest.raises(ConnectionError):
        connection.sendall(bytes(50_000_000))


STALLS = {
    "before its headers": (b"", []),
    "in its first line": (b"GE", [408]),
    "in its headers": (b"GET / HTTP/1.1\r\na: b", [408]),
    "before its body": (post(9), [408]),
    "in its body": (post(9) + b"half", [408]),
    "after an early answer": (post(9, "/early"), [200]),
    "in a second request": (GET + b"GET /", [200, 408]),
}


def test_a_stalled_request_is_ended(server):
    stalled = {name: server.connect(sent) for name, (sent, _) in STALLS.items()}
    eventually(lambda: server.open == len(STALLS))
    server.wait(STALL_SECONDS)
    assert server.open == len(STALLS)
    server.wait(1)
    for name, (_, statuses) in STALLS.items():
        answers = rest(stalled[name]).split(b"HTTP/1.1 ")[1:]
        assert [int(text[:3]) for text in answers] == statuses, name


@pytest.mark.parametrize("begun", [b"GET / HTTP/1.1\r\na: ", post(1000)], ids=["head", "body"])
def test_a_trickle_is_a_stall(server, begun):
    connection = server.connect(begun)
    for _ in range(4):
        connection.sendall(b"x")
        server.wait(STALL_SECONDS // 3)
    assert answer(connection) == (408, "request_timeout")


def test_a_slow_upload_goes_on_while_it_moves(server):
    connection = server.connect(post(4 * PROGRESS_BYTES))
    for _ in range(4):
        server.wait(STALL_SECONDS - 1)
        connection.sendall(bytes(PROGRESS_BYTES))
    assert answer(connection) == 4 * PROGRESS_BYTES


def test_the_servers_own_delay_is_no_stall(server):
    expecting = b"POST /slow HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n"
    whole, unasked = server.connect(post(1, "/slow") + b"x"), server.connect(expecting)
    unread = server.connect(post(100_001, "/slow") + bytes(100_000))
    server.wait(4 * STALL_SECONDS)
    server.loop.call_soon_threadsafe(server.go_on.set)
    for connection in (unasked, unread):
        connection.sendall(b"x")
    assert [answer(connection) for connection in (whole, unasked, unread)] == [1, 1, 100_001]


def test_an_idle_connection_lasts_longer_and_ends_in_silence(server):
    connection = server.connect()
    for _ in range(2):
        connection.sendall(post(1, "/early"))
        assert answer(connection) == 0
        connection.sendall(b"x")
        server.wait(IDLE_SECONDS)
        assert server.open == 1
    server.wait(1)
    assert rest(connection) == b""


@pytest.mark.parametrize("header", [b"", b"Connection: close\r\n"])
def test_a_client_that_never_reads_is_cut_off(server, header):
    connection = server.connect(b"GET /large HTTP/1.1\r\n" + header + b"\r\n")
    assert connection.recv(12) == b"HTTP/1.1 200"
    server.wait(STALL_SECONDS)
    assert server.open == 1
    server.wait(STALL_SECONDS + 1)
    assert server.open == 0


def test_past_the_limit_of_quiet_connections_the_stalled_go_before_the_idle(server, monkeypatch):
    monkeypatch.setattr(connections, "MAX_QUIET_CONNECTIONS", 2)
    idle = server.connect(GET)
    assert answer(idle) == 0
    older = server.connect(b"GET")
    server.wait(5)
    server.connect(b"GET")
    server.wait(2)
    assert answer(older) == (408, "request_timeout")
    eventually(lambda: server.open == 2)
    idle.sendall(GET)
    assert answer(idle) == 0


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_under_tls_a_stalled_handshake_or_request_is_ended_by_the_clock(tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "TICK", 0.03)
    monkeypatch.setattr(connections.traffic, "request", lambda *_: None)
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=bolso -keyout key -out pem"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.create_default_context(cafile=tmp_path / "pem")
    with serving(ssl_certfile=tmp_path / "pem", ssl_keyfile=tmp_path / "key") as server:
        handshakes = [server.connect(), server.connect(b"\x16\x03\x01\x02")]
        for sent, status in [(b"GET /", 408), (b"GET /" + b"x" * 100_000, 431)]:
            with context.wrap_socket(server.connect(), server_hostname="bolso") as connection:
                connection.sendall(sent)
                assert answer(connection)[0] == status
        for connection in handshakes:
            # Less than asyncio's own limit.
            connection.settimeout(45)
            assert rest(connection) == b""
