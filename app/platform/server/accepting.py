"""Accepts waiting connections in bulk, for when clients open many under overload.

libuv accepts one connection in each iteration of its loop, and a busy process has long iterations.
The other connections would wait for seconds in the kernel, where no deadline applies.
"""

import asyncio
import resource
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import uvloop

from app.platform.server import connections

# This delay lets idle processes on the same port accept their connections first.
GRACE_SECONDS = 0.05
AT_ONCE = 2_048


def allow_many_sockets() -> None:
    """Raises the limit on open files, often only 1,024, for this process and its children."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard if hard > 0 else max(soft, 2**14), hard))


class EagerLoop(uvloop.Loop):
    async def create_server(  # type: ignore[override]
        self, new_protocol: Callable[[], asyncio.Protocol], **options: Any
    ) -> asyncio.AbstractServer:
        adopting: set[asyncio.Task[None]] = set()
        is_due = False
        tls = {"ssl": options.pop("ssl")}
        if tls["ssl"]:
            tls["ssl_handshake_timeout"] = connections.STALL_SECONDS * connections.TICK

        async def adopt(connection: socket.socket) -> None:
            with suppress(OSError):
                await self.connect_accepted_socket(new_protocol, connection, **tls)

        def accept_the_rest() -> None:
            nonlocal is_due
            is_due = False
            for listener in server.sockets:
                with suppress(OSError), listener.dup() as own:
                    own.setblocking(False)
                    for _ in range(AT_ONCE):
                        adopting.add(task := self.create_task(adopt(own.accept()[0])))
                        task.add_done_callback(adopting.remove)

        def on_accept() -> asyncio.Protocol:
            nonlocal is_due
            if not is_due:
                is_due = True
                self.call_later(GRACE_SECONDS, accept_the_rest)
            return new_protocol()

        server: Any = await super().create_server(on_accept, **tls, **options)
        # An answer that its client never reads can wait in the kernel's buffer, where the sweep
        # can't see it. So the kernel must time it out.
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            milliseconds = round(connections.STALL_SECONDS * connections.TICK * 1000)
            for listener in server.sockets:
                listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
        return server  # type: ignore[no-any-return]
