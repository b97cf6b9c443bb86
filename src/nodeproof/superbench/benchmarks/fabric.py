"""The network: tcp-connectivity, ib-loopback and ib-traffic through perftest, and GPCNet through mpirun."""

import contextlib
import itertools
import os
import re
import socket
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from nodeproof.fleet.hosts.parse import load_hosts
from nodeproof.fleet.links.tcp import listen_on
from nodeproof.ingest.perftest import PerftestRow, parse_perftest
from nodeproof.probes import infiniband
from nodeproof.superbench.benchmarks.spec import Benchmark, Parameter, Values, count, several
from nodeproof.superbench.codes import Failure, ReturnCode
from nodeproof.superbench.config import patterns
from nodeproof.support.files import MIB, read_text

if TYPE_CHECKING:
    from nodeproof.superbench.benchmarks.context import BenchmarkContext

_HOSTFILE = "/root/hostfile"  # SuperBench's default, which its containers fill with the run's hosts
_FIRST_PORT, _PORTS = 20000, 10000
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


def _connection_times(host: str, values: Values, session: "BenchmarkContext") -> list[float]:
    times = []
    for _ in range(values.count):
        start = time.perf_counter()
        with contextlib.suppress(OSError, UnicodeError), socket.create_connection((host, values.port), values.timeout):
            times.append(1000 * (time.perf_counter() - start))
        session.stop_if_cancelled()
    return times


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


def _perftest_client(session: "BenchmarkContext", command: list[str], patience: float) -> list[PerftestRow]:
    """The server gives no sign of when it has begun to listen."""
    end = time.monotonic() + patience
    while True:
        try:
            rows = parse_perftest(session.program(command))
        except Failure as failure:
            if "Couldn't connect" not in str(failure) or time.monotonic() > end:
                raise
            time.sleep(0.2)
            continue
        if not rows:
            raise Failure(ReturnCode.PARSING, f"{Path(command[0]).name} printed no result")
        return rows


def _for_this_rank(session: "BenchmarkContext", variable: str) -> str | None:
    if not (listed := session.variable(variable)):
        return None
    if session.rank >= len(entries := listed.split(",")):
        raise Failure(ReturnCode.BAD_ARGUMENT, f"{variable} has no entry for rank {session.rank}")
    return entries[session.rank].strip()


def _loopback(session: "BenchmarkContext", values: Values) -> None:
    adapter, adapters = _for_this_rank(session, "IB_DEVICES") or str(values.ib_index), infiniband.adapters()
    index = int(adapter) if adapter.isdecimal() else adapters.index(adapter) if adapter in adapters else session.rank
    if adapter.isdecimal():
        if index >= len(adapters):
            raise Failure(ReturnCode.NO_DEVICE, f"there is no RDMA adapter {index}: this node has {len(adapters)}")
        adapter = adapters[index]
    session.keep_to(_for_this_rank(session, "NUMA_NODES"))
    for verb in values.commands:
        with listen_on("127.0.0.1") as spare:
            port = spare.getsockname()[1]
        sizes = f"--size={values.msg_size}" if values.msg_size else "--all"
        place = [f"--ib-dev={adapter}", f"--port={port}", f"--gid-index={values.gid_index}"]
        command = [session.find(f"ib_{verb}_bw"), sizes, f"--iters={values.iters}", "--CPU-freq", *place]
        with session.started(command):
            for row in _perftest_client(session, [*command, "127.0.0.1"], 10):
                # SuperBench divides perftest's MiB/s by 1,000, and stored baselines hold that.
                session.report(
                    f"ib_{verb}_bw_{row.size}:{index}", round((row.gigabytes_per_second or 0) * 1e6 / MIB, 6)
                )


def _traffic_rounds(values: Values, hosts: list[str]) -> patterns.Rounds:
    """Each pair is a server and its client."""
    everyone = range(len(hosts))
    if values.config:
        lines = read_text(Path(values.config), 16 * MIB).replace(" ", "").split()
        rounds = [[tuple(re.findall(r"^(\d{1,6}),(\d{1,6})$", pair)) for pair in line.split(";")] for line in lines]
        if not all(pair and max(map(int, pair[0])) < len(hosts) for pairs in rounds for pair in pairs):
            raise Failure(
                ReturnCode.BAD_ARGUMENT, f"{values.config} must hold lines such as 0,1;2,3, below {len(hosts)}"
            )
        return [[tuple(map(int, pair[0])) for pair in pairs] for pairs in rounds]
    if values.pattern == "topo-aware":
        if not values.ibnetdiscover:
            raise Failure(ReturnCode.BAD_ARGUMENT, "the pattern topo-aware needs ibnetdiscover")
        guids = patterns.read_ibstat(Path(values.ibstat)) if values.ibstat else values.adapters
        return patterns.topo_aware(hosts, guids, Path(values.ibnetdiscover), values.min_dist, values.max_dist)
    if values.pattern == "one-to-one":
        return patterns.pair_wise(len(hosts))
    serves = values.pattern == "many-to-one"
    return [[(one, other) if serves else (other, one) for other in everyone if other != one] for one in everyone]


def _expanded(text: str | None, rank: int) -> str | None:
    """These parameters are shell text, as a mode's prefix is: mlx5_$LOCAL_RANK, or $((LOCAL_RANK/2))."""
    if text is None or "$" not in text:
        return text
    shell = ["bash", "-c", f'printf %s "{text}"']
    ended = subprocess.run(shell, env={**os.environ, "LOCAL_RANK": str(rank)}, capture_output=True, text=True)
    if ended.returncode:
        raise Failure(ReturnCode.BAD_ARGUMENT, f"{text} cannot be expanded: {ended.stderr.strip()}")
    return ended.stdout


def _traffic(session: "BenchmarkContext", values: Values) -> None:
    group, rank = session.group, session.rank
    if len(group.hosts) < 2:
        raise Failure(ReturnCode.MPI_START, "it needs `nodeproof sb run` with an mpi mode across two nodes or more")
    adapter, gpu, numa = (_expanded(text, rank) for text in (values.ib_dev, values.gpu_dev, values.numa_dev))
    session.keep_to(numa)
    rounds = _traffic_rounds(Values(**vars(values), adapters=group.adapters), group.hosts)

    def play(test: tuple[str, int, str], label: str, server: int, client: int) -> None:
        program, size, direction = test
        port = _FIRST_PORT + (client * group.ranks + rank) % _PORTS
        command = [session.find(program), f"--size={size}", f"--iters={values.iters}", "--CPU-freq", "--report_gbits"]
        command += [f"--ib-dev={adapter}", f"--port={port}", *["--bidirectional"] * values.bidirectional]
        if gpu and direction.split("-to-")[group.node == server] == "gpu" and program.endswith("_bw"):
            command.append(f"--use_cuda={gpu}")
        try:
            if group.node == server:
                session.program(command, timeout=2 * values.timeout)
                return
            row = _perftest_client(session, [*command, group.addresses[server]], values.timeout)[-1]
            figure = row.gigabytes_per_second or row.columns.get("t_avg", (0.0, ""))[0]
            session.report(f"{program}_{size}_{direction}_{label}:{group.hosts[server]}_{group.hosts[client]}", figure)
        except Failure as failure:  # the other pairs still tell which end is at fault
            session.fail(failure.code, f"{group.hosts[client]} to {group.hosts[server]}: {failure}")

    with ThreadPoolExecutor(len(group.hosts)) as pool:
        for test in itertools.product(values.command, values.msg_size, values.direction):
            for line, pairs in enumerate(rounds):
                ours = [(f"{line}_{n}", pair[0], pair[1]) for n, pair in enumerate(pairs) if group.node in pair]
                for played in [pool.submit(play, test, *each) for each in ours]:
                    played.result()
                session.stop_if_cancelled()


def read_gpcnet(output: str, *, load: bool) -> dict[str, float]:
    """The table of isolated tests, or of a load test's congestion factors."""
    figures, labels = {}, list[str]()
    for line in (output.partition("Key Results")[2] if load else output).splitlines():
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
    group, command = session.group, [session.find("mpirun")]
    if len(group.hosts) < 2:
        raise Failure(ReturnCode.MPI_START, "it needs `nodeproof sb run` with an mpi mode across two nodes or more")
    path = session.find(program)
    if group.node:
        return  # the first node starts every rank, and reports for all
    command += ["--allow-run-as-root"] * (os.geteuid() == 0)
    command += ["-host", ",".join(f"{group.fleet[host]}:{group.ranks}" for host in group.hosts), "-bind-to", "numa"]
    command += [word for name, value in (group.mca or _MCA).items() for word in ("-mca", name, value)]
    forwarded = [name for name in ("PATH", "LD_LIBRARY_PATH", *group.forwarded) if name in os.environ]
    output = session.program([*command, *(word for name in forwarded for word in ("-x", name)), path])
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
