"""RDMA through perftest: its tables, and jobs for the two ends of `ib_write_bw`."""

import subprocess
import time
from dataclasses import dataclass

import msgspec

from nodeproof.checks.context import Emit
from nodeproof.fleet.links.tcp import listen_on
from nodeproof.ingest.perftest import parse_perftest

PROGRAM = "ib_write_bw"
_CONNECT_SECONDS = 10.0


@dataclass(frozen=True, kw_only=True)
class RdmaTest:
    address: str  # of the listening node, for perftest's handshake over TCP
    adapter_port: str  # such as mlx5_0/1
    port: int = 0
    size: int = 1 << 20
    iterations: int = 5000


def figure_name(adapter_port: str) -> str:
    return f"RDMA write on {adapter_port}"


def serve(argument: bytes, emit: Emit) -> None:
    test = msgspec.json.decode(argument, type=RdmaTest)
    with listen_on(test.address) as spare:
        port = spare.getsockname()[1]
    usage = _run([PROGRAM, "--help"]).stdout
    bound = next(([flag, test.address] for flag in ("--bind_source_ip", "--source_ip") if flag in usage), [])
    emit("listening", port)
    if (ended := _run([*_command(test, port), *bound])).returncode:
        emit("failed", _complaint(ended))


def measure(argument: bytes, emit: Emit) -> None:
    test = msgspec.json.decode(argument, type=RdmaTest)
    end = time.monotonic() + _CONNECT_SECONDS
    # The server gives no sign of when it has begun to listen.
    while "Couldn't connect" in (ended := _run([*_command(test, test.port), test.address])).stdout:
        if time.monotonic() > end:
            break
        time.sleep(0.2)
    rates = [rate for row in parse_perftest(ended.stdout) if (rate := row.gigabytes_per_second)]
    if rates and not ended.returncode:
        emit("figure", (figure_name(test.adapter_port), rates[-1], "GB/s"))
    else:
        emit("failed", _complaint(ended))


def _command(test: RdmaTest, port: int) -> list[str]:
    adapter, _, number = test.adapter_port.partition("/")
    place = [f"--ib-dev={adapter}", f"--ib-port={number or 1}", f"--port={port}"]
    return [PROGRAM, *place, f"--size={test.size}", f"--iters={test.iterations}", "--CPU-freq", "--report_gbits"]


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")


def _complaint(ended: subprocess.CompletedProcess[str]) -> str:
    lines = [line.strip() for line in ended.stdout.splitlines() if line.strip("-* \t")]
    return f"{PROGRAM} ended with status {ended.returncode}: {'; '.join(lines[-2:]) or 'no output'}"
