"""The network: tcp-connectivity, ib-loopback and ib-traffic through perftest, and GPCNet through mpirun."""

import contextlib
import itertools
import os
import re
import socket
import statistics
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from nodeproof.fleet.hosts.parse import load_hosts
from nodeproof.fleet.links.perftest import CONNECT_SECONDS, perftest_command, run_client
from nodeproof.ingest.perftest import PerftestRow, parse_perftest
from nodeproof.probes import infiniband
from nodeproof.processes.sockets import free_port
from nodeproof.superbench.benchmarks.spec import Benchmark, Parameter, Values, count, several
from nodeproof.superbench.codes import Failure, ReturnCode
from nodeproof.superbench.config import patterns
from nodeproof.support.files import MIB, read_text
from nodeproof.support.programs import run_program

if TYPE_CHECKING:
    from nodeproof.superbench.benchmarks.context import BenchmarkContext

_HOSTFILE = "/root/hostfile"  # SuperBench's default, which its containers fill with the run's hosts
_FIRST_PORT = 20000
_PORTS = 10000
_TRAFFIC = tuple(f"ib_{verb}_{kind}" for kind in ("bw", "lat") for verb in ("write", "read", "send"))
_MCA = {"pml": "ob1", "btl": "^openib", "btl_tcp_if_exclude": "lo,docker0", "coll_hcoll_enable": "0"}
_GPCNET_ROWS = {
    "RR Two-sided Lat": "rr_two-sided_lat",
    "RR Get Lat": "rr_get_lat",
    "RR Two-sided BW": "rr_two-sided_bw",
    "RR Put BW": "rr_put_bw",
    "RR Two-sided BW+Sync": "rr_two-sided+sync_bw",
    "Nat Two-sided BW": "nat_two-sided_bw",
    "Multiple Allreduce": "multiple_allreduce_time",
    "Multiple Alltoall": "multiple_alltoall_bw",
}


def _handshake_milliseconds(host: str, port: int, timeout: float) -> float | None:
    """The host's kernel answers, and a reset then takes the place of our last acknowledgement.

    So the server never sees the connection. sshd shuts out an address that keeps connecting without logging in.
    """
    for family, kind, protocol, _, address in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM):
        with contextlib.suppress(OSError), socket.socket(family, kind, protocol) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.settimeout(timeout)
            start = time.perf_counter()
            connection.connect(address)
            return 1000 * (time.perf_counter() - start)
    return None


def _connection_times(host: str, values: Values, session: "BenchmarkContext") -> list[float]:
    times = []
    for _ in range(values.count):
        session.stop_if_cancelled()
        with contextlib.suppress(OSError, UnicodeError):  # the name is not known
            times.append(_handshake_milliseconds(host, values.port, values.timeout))
    return [each for each in times if each is not None]


def _tcp(session: "BenchmarkContext", values: Values) -> None:
    hosts = session.group.fleet if values.hostfile == _HOSTFILE else {}
    hosts = hosts or {host.name: host.address for host in load_hosts(Path(values.hostfile))}
    with ThreadPoolExecutor(values.parallel if values.parallel > 0 else os.cpu_count()) as pool:
        outcomes = list(pool.map(lambda address: _connection_times(address, values, session), hosts.values()))
    for host, times in zip(hosts, outcomes, strict=True):
        session.report(f"{host}_successed_count", len(times))
        session.report(f"{host}_failed_count", values.count - len(times))
        session.report(f"{host}_success_rate", 100 * len(times) / values.count)
        for name, figure in (("min", min), ("max", max), ("avg", statistics.fmean)):
            session.report(f"{host}_time_{name}", round(figure(times or [0.0]), 3))
        if len(times) < values.count:
            session.note(f"{values.count - len(times)} of {values.count} connections to {host} failed")


def _perftest_rows(session: "BenchmarkContext", command: list[str], server: str, timeout: float) -> list[PerftestRow]:
    result = run_client(session.attempt, command, server, timeout)
    if result.failure:
        raise Failure(ReturnCode.EXECUTION, result.failure)
    rows = parse_perftest(result.stdout)
    if not rows:
        raise Failure(ReturnCode.PARSING, f"{Path(command[0]).name} printed no result")
    return rows


def _for_this_rank(session: "BenchmarkContext", variable: str) -> str | None:
    if not (listed := session.variable(variable)):
        return None
    if session.rank >= len(entries := listed.split(",")):
        raise Failure(ReturnCode.BAD_ARGUMENT, f"{variable} has no entry for rank {session.rank}")
    return entries[session.rank].strip()


def _loopback_adapter(session: "BenchmarkContext", values: Values) -> tuple[str, int]:
    """Its name, and the number that its metrics carry."""
    wanted = _for_this_rank(session, "IB_DEVICES") or str(values.ib_index)
    adapters = infiniband.adapters()
    if not wanted.isdecimal():
        return wanted, adapters.index(wanted) if wanted in adapters else session.rank
    index = int(wanted)
    if index >= len(adapters):
        raise Failure(ReturnCode.NO_DEVICE, f"there is no RDMA adapter {index}: this node has {len(adapters)}")
    return adapters[index], index


def _loopback(session: "BenchmarkContext", values: Values) -> None:
    adapter, index = _loopback_adapter(session, values)
    session.keep_to(_for_this_rank(session, "NUMA_NODES"))
    for verb in values.commands:
        program = session.find(f"ib_{verb}_bw")
        command = perftest_command(program, adapter, free_port("127.0.0.1"), values.msg_size, values.iters)
        command.append(f"--gid-index={values.gid_index}")
        with session.started(command):
            for row in _perftest_rows(session, command, "127.0.0.1", CONNECT_SECONDS):
                # SuperBench divides perftest's MiB/s by 1,000, and stored baselines hold that.
                rate = (row.gigabytes_per_second or 0) * 1e6 / MIB
                session.report(f"ib_{verb}_bw_{row.size}:{index}", round(rate, 6))


def _read_rounds(path: Path, hosts: int) -> patterns.Rounds:
    def pair_of(text: str) -> tuple[int, ...]:
        found = re.fullmatch(r"(\d{1,6}),(\d{1,6})", text)
        if not found or max(int(found[1]), int(found[2])) >= hosts:
            raise Failure(ReturnCode.BAD_ARGUMENT, f"{path} must hold lines such as 0,1;2,3, below {hosts}")
        return int(found[1]), int(found[2])

    lines = read_text(path, 16 * MIB, strict=True).replace(" ", "").split()
    return [[pair_of(text) for text in line.split(";")] for line in lines]


def _traffic_rounds(values: Values, hosts: list[str]) -> patterns.Rounds:
    """Each pair is a server and its client."""
    if values.config:
        return _read_rounds(Path(values.config), len(hosts))
    if values.pattern == "topo-aware":
        if not values.ibnetdiscover:
            raise Failure(ReturnCode.BAD_ARGUMENT, "the pattern topo-aware needs ibnetdiscover")
        guids = patterns.read_ibstat(Path(values.ibstat)) if values.ibstat else values.adapters
        return patterns.topo_aware(hosts, guids, Path(values.ibnetdiscover), values.min_dist, values.max_dist)
    if values.pattern == "one-to-one":
        return patterns.pair_wise(len(hosts))
    everyone = range(len(hosts))
    if values.pattern == "many-to-one":
        return [[(server, client) for client in everyone if client != server] for server in everyone]
    return [[(server, client) for server in everyone if server != client] for client in everyone]


def _expanded(text: str | None, rank: int) -> str | None:
    """These parameters are shell text, as a mode's prefix is: mlx5_$LOCAL_RANK, or $((LOCAL_RANK/2))."""
    if text is None or "$" not in text:
        return text
    result = run_program(["bash", "-c", f'printf %s "{text}"'], variables={"LOCAL_RANK": str(rank)})
    if result.failure:
        raise Failure(ReturnCode.BAD_ARGUMENT, f"{text} cannot be expanded: {result.stderr.strip()}")
    return result.stdout


def _require_several_hosts(session: "BenchmarkContext") -> None:
    if len(session.group.hosts) < 2:
        raise Failure(ReturnCode.MPI_START, "it needs `nodeproof sb run` with an mpi mode across two nodes or more")


@dataclass(frozen=True)
class _TrafficTest:
    """One program, size and direction, on this rank's adapter."""

    session: "BenchmarkContext"
    values: Values
    adapter: str
    gpu: str | None
    program: str
    size: int
    direction: str  # such as cpu-to-gpu: the client's memory, and then the server's

    def run_own_end(self, label: str, server: int, client: int) -> None:
        group = self.session.group
        command = self._command(client, serving=group.node == server)
        try:
            if group.node == server:
                self.session.program(command, timeout=2 * self.values.timeout)
                return
            row = _perftest_rows(self.session, command, group.addresses[server], self.values.timeout)[-1]
        except Failure as failure:  # the other pairs still tell which end is at fault
            self.session.fail(failure.code, f"{group.hosts[client]} to {group.hosts[server]}: {failure}")
            return
        latency, _ = row.columns.get("t_avg", (0.0, ""))
        metric = f"{self.program}_{self.size}_{self.direction}_{label}:{group.hosts[server]}_{group.hosts[client]}"
        self.session.report(metric, row.gigabytes_per_second or latency)

    def _command(self, client: int, *, serving: bool) -> list[str]:
        session = self.session
        port = _FIRST_PORT + (client * session.group.ranks + session.rank) % _PORTS
        command = perftest_command(session.find(self.program), self.adapter, port, self.size, self.values.iters)
        command.append("--report_gbits")
        if self.values.bidirectional:
            command.append("--bidirectional")
        client_memory, server_memory = self.direction.split("-to-")
        own_memory = server_memory if serving else client_memory
        if self.gpu and own_memory == "gpu" and self.program.endswith("_bw"):
            command.append(f"--use_cuda={self.gpu}")
        return command


def _traffic(session: "BenchmarkContext", values: Values) -> None:
    _require_several_hosts(session)
    group = session.group
    adapter = _expanded(values.ib_dev, session.rank) or ""
    gpu = _expanded(values.gpu_dev, session.rank)
    session.keep_to(_expanded(values.numa_dev, session.rank))
    rounds = _traffic_rounds(Values(**vars(values), adapters=group.adapters), group.hosts)
    with ThreadPoolExecutor(len(group.hosts)) as pool:
        for program, size, direction in itertools.product(values.command, values.msg_size, values.direction):
            test = _TrafficTest(session, values, adapter, gpu, program, size, direction)
            for line, pairs in enumerate(rounds):
                ours = {f"{line}_{number}": pair for number, pair in enumerate(pairs) if group.node in pair}
                for future in [pool.submit(test.run_own_end, label, *pair) for label, pair in ours.items()]:
                    future.result()
                session.stop_if_cancelled()


def read_gpcnet(output: str, *, load: bool) -> dict[str, float]:
    """The table of isolated tests, or of a load test's congestion factors."""
    figures = {}
    labels: list[str] = []
    tables = output.partition("Key Results")[2] if load else output
    for line in tables.splitlines():
        cells = [cell.strip() for cell in line.strip().strip("|").split("|")]
        if "Avg" in cells:
            labels = cells
        elif name := _GPCNET_ROWS.get(cells[0].partition(" (")[0]):
            name = f"{name.removesuffix('_time')}_x" if load else name
            for label, cell in zip(labels[1:], cells[1:], strict=False):
                if re.fullmatch(r"\d+(\.\d+)?X?", cell):
                    figures[f"{name}_{label.lower()}"] = float(cell.removesuffix("X"))
    if not figures:
        raise Failure(ReturnCode.PARSING, "GPCNet printed no table of results")
    return figures


def _gpcnet(program: str, session: "BenchmarkContext", values: Values) -> None:
    group = session.group
    command = [session.find("mpirun")]
    _require_several_hosts(session)
    path = session.find(program)
    if group.node:
        return  # the first node starts every rank, and reports for all
    if os.geteuid() == 0:
        command.append("--allow-run-as-root")
    command += ["-host", ",".join(f"{group.fleet[host]}:{group.ranks}" for host in group.hosts), "-bind-to", "numa"]
    for name, setting in (group.mca or _MCA).items():
        command += ["-mca", name, setting]
    for name in ("PATH", "LD_LIBRARY_PATH", *group.forwarded):
        if name in os.environ:
            command += ["-x", name]
    output = session.program([*command, path])
    for name, value in read_gpcnet(output, load="load" in program).items():
        session.report(name, value)


ALL = (
    Benchmark(
        name="tcp-connectivity",
        run=_tcp,
        how="TCP connections to each host",
        own=(
            Parameter("hostfile", _HOSTFILE, "The hosts. Under `run`, this default stands for the run's own."),
            count("port", 22, "The port on each."),
            count("count", 10, "Connections to each."),
            Parameter("timeout", 1.0, "Seconds for one.", least=0.001),
            Parameter("parallel", -1, "Hosts at a time; -1 is one for each CPU.", least=-1),
        ),
    ),
    Benchmark(
        name="ib-loopback",
        run=_loopback,
        how="perftest's server and client on one adapter",
        own=(
            Parameter("ib_index", 0, "The adapter, unless IB_DEVICES names one for this rank."),
            count("iters", 20000, "Messages."),
            Parameter("msg_size", None, "Bytes in a message; by default all sizes.", kind=int),
            several("commands", ("write", "read", "send"), "Verbs.", ("write",)),
            Parameter("gid_index", 0, "The GID to use."),
        ),
        programs=("ib_write_bw",),
    ),
    Benchmark(
        name="ib-traffic",
        run=_traffic,
        how="perftest between pairs of nodes, without MPI; each client's node reports its own pairs",
        own=(
            Parameter("ib_dev", "mlx5_0", "The adapter; it may use $LOCAL_RANK."),
            Parameter("gpu_dev", None, "The GPU, likewise."),
            Parameter("numa_dev", None, "The NUMA node, likewise."),
            count("iters", 5000, "Messages."),
            Parameter("msg_size", (8388608,), "Bytes in a message.", least=1),
            count("timeout", 120, "Seconds to wait for the other end."),
            several("command", _TRAFFIC, "Programs.", ("ib_write_bw",)),
            several("direction", ("gpu-to-gpu", "cpu-to-cpu", "cpu-to-gpu", "gpu-to-cpu"), "Memory.", ("gpu-to-gpu",)),
            Parameter("bidirectional", False, "Send both ways at once."),
            Parameter("pattern", "one-to-one", "Pairs.", ("one-to-one", "one-to-many", "many-to-one", "topo-aware")),
            Parameter("config", None, "A file of rounds such as 0,1;2,3, in place of the pattern."),
            Parameter("hostfile", None),
            Parameter("set_ib_devices", False),
            Parameter("min_dist", 2, "The fewest hops, for topo-aware."),
            Parameter("max_dist", 6, "The most."),
            Parameter("ibstat", None, "A file of hosts and their GUIDs; by default they are collected."),
            Parameter("ibnetdiscover", None, "A file with ibnetdiscover's output."),
        ),
        programs=("ib_write_bw",),
    ),
    *(
        Benchmark(
            name=f"gpcnet-{program.replace('_', '-')}",
            run=partial(_gpcnet, program),
            how=f"GPCNet's `{program}` under Open MPI's `mpirun`",
            programs=("mpirun", program),
            grouped=True,
        )
        for program in ("network_test", "network_load_test")
    ),
)
