"""On a node: the address, GPUs and adapters with which it takes part in the tests of links."""

import fcntl
import ipaddress
import os
import shutil
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from nodeproof.errors import InputError
from nodeproof.fleet.agent.protocol import Endpoint, EndpointRequest
from nodeproof.probes.nvidia.nvml import replay_path
from nodeproof.processes.pool import Pool
from nodeproof.runner.options import Options
from nodeproof.runner.plan import plan
from nodeproof.runner.survey import survey
from nodeproof.suite.net.collectives import CHECK

_SIOCGIFADDR = 0x8915
_LOOPBACK = "lo"


def describe_endpoint(pool: Pool, request: EndpointRequest) -> Endpoint:
    address, interface = choose_address(request)
    found = survey(pool)
    (task,) = plan(Options(only=[CHECK.name]), found.inventory, found.health)
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return Endpoint(
        address=address,
        interface=interface,
        machine=f"{boot} {Path('/proc/self/ns/net').readlink()}",
        gpus=task.gpus,
        simulated=replay_path() is not None,
        obstacle="" if task.runnable else task.result.detail,
        rdma_ports=[port.name for port in found.health.ports if port.state == "ACTIVE"],
        perftest=shutil.which("ib_write_bw") is not None,
    )


def choose_address(request: EndpointRequest) -> tuple[str, str]:
    """The address that the user chose, or else the one by which the node is known, with its interface."""
    own = dict(_addresses())
    if request.interface is not None:
        for address, interface in own.items():
            if request.interface == interface or _within(address, request.interface):
                return address, interface
        listed = ", ".join(f"{interface} ({address})" for address, interface in own.items())
        raise InputError(f"it has no address on {request.interface}, only {listed}")
    if request.hint in own:
        return request.hint, own[request.hint]
    outward = [address for address, interface in own.items() if interface != _LOOPBACK]
    # Only where there is a choice, since the last of these may ask a name server.
    chosen = next((address for address in _known_as() if address in outward), None) if outward[1:] else None
    chosen = chosen or next(iter(outward), "127.0.0.1")
    return chosen, own.get(chosen, _LOOPBACK)


def _known_as() -> Iterator[str]:
    yield from os.environ.get("SSH_CONNECTION", "").split()[2:3]
    try:
        yield from (str(entry[4][0]) for entry in socket.getaddrinfo(socket.gethostname(), None))
    except OSError:
        return


def _addresses() -> Iterator[tuple[str, str]]:
    """Each interface's first IPv4 address, and then the IPv6 addresses that reach beyond their link."""
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            try:
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", name.encode()))
            except OSError:
                continue
            yield socket.inet_ntoa(answer[20:24]), name
    table = Path("/proc/net/if_inet6")
    for digits, *_, name in map(str.split, table.read_text().splitlines() if table.exists() else []):
        if not (address := ipaddress.IPv6Address(int(digits, 16))).is_link_local:
            yield str(address), name


def _within(address: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(address) in ipaddress.ip_network(network, strict=False)
    except ValueError:
        return False
