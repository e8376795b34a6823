import asyncio
import socket
import time
from contextlib import ExitStack

from app.platform.server.accepting import GRACE_SECONDS, EagerLoop
from sharding.local.ports import HOST

CLIENTS = 80


def test_a_busy_loop_takes_all_waiting_connections_in_a_few_turns():
    transports = []

    class Protocol(asyncio.Protocol):
        def connection_made(self, transport):
            transports.append(transport)

    async def count_turns():
        loop, turns = asyncio.get_running_loop(), 0
        async with await loop.create_server(Protocol, host=HOST, port=0, ssl=None) as server:
            with ExitStack() as clients:
                for _ in range(CLIENTS):
                    clients.enter_context(socket.create_connection(server.sockets[0].getsockname()))
                while len(transports) < CLIENTS and turns < CLIENTS:
                    time.sleep(GRACE_SECONDS)  # noqa: ASYNC251
                    await asyncio.sleep(0)
                    turns += 1
                for transport in transports:
                    transport.close()
        return turns

    with asyncio.Runner(loop_factory=EagerLoop) as runner:
        assert runner.run(count_turns()) < CLIENTS / 4
