"""Listening sockets for jobs that meet across nodes."""

import socket


def listen_on(address: str, port: int = 0) -> socket.socket:
    return socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)


def free_port(address: str) -> int:
    """For a program that must bind the port itself."""
    with listen_on(address) as spare:
        return int(spare.getsockname()[1])
