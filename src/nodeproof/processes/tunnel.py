"""Let a server that authenticates nobody, such as torch's store or perftest, serve only the nodes that hold a token.

The server listens on loopback, behind a `gate` on its node's address. Its clients connect to an `entrance` on their
own node's loopback. The two prove to each other that they hold the token, without sending it, and then pass bytes on.
"""

import hmac
import os
import selectors
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from nodeproof.processes.sockets import listen_on

LOOPBACK = "127.0.0.1"
_CHALLENGE_BYTES = 32
_GREETING_SECONDS = 10.0
_RETRY_SECONDS = 0.1
_FLUSH_SECONDS = 1.0
_GATE = b"gate"
_ENTRANCE = b"entrance"


def gate(address: str, port: int, token: str, server_port: int, patience: float) -> AbstractContextManager[int]:
    """Gives the port that it listens on. It waits up to `patience` seconds for the server to listen too."""

    def admit(peer: socket.socket) -> socket.socket:
        _greet(peer, token, ours=_GATE, theirs=_ENTRANCE)
        return _keep_trying(lambda: socket.create_connection((LOOPBACK, server_port)), patience)

    return _forwarding(listen_on(address, port), admit)


def entrance(address: str, port: int, token: str, patience: float) -> AbstractContextManager[int]:
    """Gives a port on loopback that leads to that gate, for which it waits up to `patience` seconds."""

    def reach_gate() -> socket.socket:
        with socket.create_connection((address, port), _GREETING_SECONDS) as peer:
            _greet(peer, token, ours=_ENTRANCE, theirs=_GATE)
            return peer.dup()

    return _forwarding(listen_on(LOOPBACK), lambda client: _keep_trying(reach_gate, patience))


def _greet(peer: socket.socket, token: str, *, ours: bytes, theirs: bytes) -> None:
    """Each signs the other's challenge with its own role, so that no answer can be played back."""

    def signed(role: bytes, challenge: bytes) -> bytes:
        return hmac.digest(token.encode(), role + challenge, "sha256")

    peer.settimeout(_GREETING_SECONDS)
    challenge = os.urandom(_CHALLENGE_BYTES)
    peer.sendall(challenge)
    peer.sendall(signed(ours, _receive(peer, _CHALLENGE_BYTES)))
    expected = signed(theirs, challenge)
    if not hmac.compare_digest(_receive(peer, len(expected)), expected):
        raise ConnectionRefusedError("the peer does not hold the token")


def _receive(peer: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := peer.recv(size - len(data))):
            raise ConnectionResetError("the peer closed the connection")
        data += more
    return data


def _keep_trying(connect: Callable[[], socket.socket], patience: float) -> socket.socket:
    give_up = time.monotonic() + patience
    while time.monotonic() < give_up:
        with suppress(OSError):
            return connect()
        time.sleep(_RETRY_SECONDS)
    return connect()


@contextmanager
def _forwarding(listener: socket.socket, onward: Callable[[socket.socket], socket.socket]) -> Iterator[int]:
    """Join each connection to the one that `onward` makes for it, unless that raises OSError."""
    joined: list[threading.Thread] = []

    def forward(near: socket.socket) -> None:
        with suppress(OSError), near, onward(near) as far:
            joined.append(threading.current_thread())
            _pass_bytes(near, far)

    def accept() -> None:
        with suppress(OSError):  # the listener was shut down
            while True:
                connection, _ = listener.accept()
                threading.Thread(target=forward, args=(connection,), daemon=True).start()

    with listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            give_up = time.monotonic() + _FLUSH_SECONDS
            for thread in joined:  # the server's last words may still be on their way
                thread.join(max(0.0, give_up - time.monotonic()))


def _pass_bytes(first: socket.socket, second: socket.socket) -> None:
    """In both directions, until either side closes."""
    with selectors.DefaultSelector() as selector:
        for source, sink in ((first, second), (second, first)):
            source.settimeout(None)
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(source, selectors.EVENT_READ, (source, sink))
        while True:
            for key, _ in selector.select():
                source, sink = key.data
                if not (data := source.recv(1 << 16)):
                    sink.shutdown(socket.SHUT_WR)  # a forked rank may hold a copy, which would keep it open
                    return
                sink.sendall(data)
