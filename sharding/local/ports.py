"""Finds free ports on loopback."""

import random
import socket
from collections import deque

HOST = "127.0.0.1"
MAX_RESERVATIONS = 64

# A UDP socket with the port's number keeps other Bolso processes from picking the port before its
# TCP server listens, or while that restarts. Only the latest are kept, to spare file descriptors.
_reservations: deque[socket.socket] = deque()


def free_port() -> int:
    """Picks one below the range of outgoing connections, so it is still free at the next start."""
    while True:
        port = random.SystemRandom().randrange(20_000, 32_000)
        if port_is_free(port) and _reserve(port):
            return port


def free_ports(count: int) -> list[int]:
    ports: set[int] = set()
    while len(ports) < count:
        ports.add(free_port())
    return sorted(ports)


def port_is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def _reserve(port: int) -> bool:
    reservation = socket.socket(type=socket.SOCK_DGRAM)
    try:
        reservation.bind((HOST, port))
    except OSError:
        reservation.close()
        return False
    _reservations.append(reservation)
    if len(_reservations) > MAX_RESERVATIONS:
        _reservations.popleft().close()
    return True
