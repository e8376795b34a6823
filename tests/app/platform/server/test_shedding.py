"""The protocol alone, before an application that takes whatever reaches it."""

from contextlib import closing
from http.client import HTTPConnection
from threading import Thread
from types import SimpleNamespace

import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from app.cards.purchases.routes import router
from app.platform.http.hot_routes import hot_routes
from app.platform.server.protocol import CoalescingHttp
from app.platform.server.shedding import Shedding
from sharding.local.ports import HOST, free_port
from tests.support.deployment import eventually


@pytest.fixture
def door(monkeypatch):
    door = SimpleNamespace(is_overloaded=lambda: True, port=free_port())

    async def echo(request):
        return Response(await request.body())

    class Protocol(CoalescingHttp):
        def connection_made(self, transport):
            routes = hot_routes(router)
            self.app_state = {"shedding": Shedding(routes, lambda: door.is_overloaded())}
            super().connection_made(transport)

    monkeypatch.setattr("app.platform.server.shedding.traffic.request", lambda *_: None)
    app = Starlette(routes=[Route("/{any:path}", echo, methods=["POST"])])
    server = uvicorn.Server(uvicorn.Config(app, HOST, door.port, http=Protocol, log_config=None))
    (thread := Thread(target=server.run)).start()
    eventually(lambda: server.started)
    yield door
    server.should_exit = True
    thread.join()


def test_a_card_message_is_refused_and_its_connection_stays_fit_for_use(door):
    def post(path, body=b"{}", **headers):
        connection.request("POST", path, body, headers)
        return (answer := connection.getresponse()), answer.read()

    with closing(HTTPConnection(HOST, door.port, timeout=60)) as connection:
        hidden = b"POST /v1/employers HTTP/1.1\r\nContent-Length: 1\r\n\r\nx"
        answer, body = post("/v1/authorizations", hidden, **{"X-Correlation-ID": "lunch"})
        socket = connection.sock
        assert (answer.status, answer.headers["Retry-After"]) == (503, "1")
        assert answer.headers["X-Correlation-ID"] == "lunch"
        assert b'"code":"unavailable"' in body
        assert post("/v1/employers", b"other")[1] == b"other"
        assert post("/v1/captures")[0].status == 503
        door.is_overloaded = lambda: False
        assert post("/v1/authorizations", b"again")[1] == b"again"
        assert connection.sock is socket
