import random
import socket

from sharding.local.ports import HOST, free_port


def test_a_port_is_given_out_once_and_a_server_can_still_listen_on_it(monkeypatch):
    first, draw = free_port(), random.SystemRandom().randrange
    draws = [first]
    monkeypatch.setattr(
        random.SystemRandom, "randrange", lambda _, *span: draws.pop() if draws else draw(*span)
    )
    assert free_port() != first
    assert draws == []
    socket.create_server((HOST, first)).close()
