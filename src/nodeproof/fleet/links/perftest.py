"""RDMA through perftest: its command line, its client, and the jobs for the two ends of a link."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from nodeproof.fleet.links.messages import LinkFailed, LinkMeasured, LinkMessage
from nodeproof.ingest.perftest import parse_perftest
from nodeproof.processes.sockets import free_port
from nodeproof.records.links import LinkMetric
from nodeproof.records.messages import Emit, Listening
from nodeproof.support.programs import ProgramResult, run_program

PROGRAM = "ib_write_bw"
CONNECT_SECONDS = 10.0
_RETRY_SECONDS = 0.2
_NO_SERVER_YET = "Couldn't connect"  # perftest ends with status 1 whatever went wrong, so only its words tell


def perftest_command(program: str, adapter: str, port: int, size: int | None, iterations: int) -> list[str]:
    """What a server and its client have in common. With no `size`, it tries them all."""
    sizes = f"--size={size}" if size else "--all"
    return [program, f"--ib-dev={adapter}", f"--port={port}", sizes, f"--iters={iterations}", "--CPU-freq"]


def run_client(
    run: Callable[[list[str]], ProgramResult], command: list[str], server: str, timeout: float
) -> ProgramResult:
    """The server gives no sign of when it has begun to listen, so this tries for up to `timeout` seconds."""
    give_up = time.monotonic() + timeout
    while True:
        result = run([*command, server])
        if not result.failure or _NO_SERVER_YET not in result.stdout or time.monotonic() > give_up:
            return result
        time.sleep(_RETRY_SECONDS)


@dataclass(frozen=True, kw_only=True)
class RdmaTest:
    address: str  # of the listening node, for perftest's handshake over TCP
    adapter_port: str  # such as mlx5_0/1
    port: int = 0
    size: int = 1 << 20
    iterations: int = 5000

    @property
    def metric(self) -> LinkMetric:
        return LinkMetric("rdma-write", port=self.adapter_port)


def serve(test: RdmaTest, emit: Emit[LinkMessage]) -> None:
    port = free_port(test.address)
    usage = _run([PROGRAM, "--help"]).stdout
    bound = next(([flag, test.address] for flag in ("--bind_source_ip", "--source_ip") if flag in usage), [])
    emit(Listening(port))
    result = _run([*_command(test, port), *bound])
    if result.failure:
        emit(LinkFailed("failed", result.failure))


def measure(test: RdmaTest, emit: Emit[LinkMessage]) -> None:
    result = run_client(_run, _command(test, test.port), test.address, CONNECT_SECONDS)
    rates = [row.gigabytes_per_second for row in parse_perftest(result.stdout) if row.gigabytes_per_second]
    if rates and not result.failure:
        emit(LinkMeasured(test.metric, rates[-1]))
    else:
        emit(LinkFailed("failed", result.failure or f"{PROGRAM} printed no result"))


def _command(test: RdmaTest, port: int) -> list[str]:
    adapter, _, number = test.adapter_port.partition("/")
    command = perftest_command(PROGRAM, adapter, port, test.size, test.iterations)
    return [*command, f"--ib-port={number or 1}", "--report_gbits"]


def _run(command: list[str]) -> ProgramResult:
    return run_program(command, merge_output=True)
