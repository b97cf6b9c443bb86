import socket
from contextlib import suppress

import pytest

from nodeproof.processes.sockets import listen_on
from nodeproof.processes.tunnel import LOOPBACK, entrance, gate


@pytest.fixture
def server():
    with listen_on(LOOPBACK) as listener:
        listener.settimeout(60)
        yield listener


@pytest.fixture
def port(server):
    with gate(LOOPBACK, 0, "ours", server.getsockname()[1], patience=0) as port:
        yield port


def say_until_closed(port, words):
    with socket.create_connection((LOOPBACK, port), 60) as connection, suppress(ConnectionError):
        connection.sendall(words)
        while connection.recv(100):
            pass


def test_only_a_node_with_the_token_reaches_the_server(server, port):
    say_until_closed(port, b"no greeting" * 10)
    with entrance(LOOPBACK, port, "another run's", patience=0) as local:
        say_until_closed(local, b"wrong token")
    with entrance(LOOPBACK, port, "ours", patience=0) as local, socket.create_connection((LOOPBACK, local)) as client:
        client.sendall(b"hello")
        with server.accept()[0] as first:
            assert first.recv(100) == b"hello"
            first.sendall(b"bye")
        assert (client.recv(100), client.recv(100)) == (b"bye", b"")
