"""Finds free ports on loopback."""

import random
import socket

HOST = "127.0.0.1"


def free_port() -> int:
    """Picks one below the range of outgoing connections, so it is still free at the next start."""
    while True:
        if port_is_free(port := random.SystemRandom().randrange(20_000, 32_000)):
            return port


def port_is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def free_ports(count: int) -> list[int]:
    ports: set[int] = set()
    while len(ports) < count:
        ports.add(free_port())
    return sorted(ports)
