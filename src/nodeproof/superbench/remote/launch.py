"""The jobs that `sb run` starts on a node: describing it, and running one mode of one entry there."""

import contextlib
import json
import math
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import msgspec

from nodeproof.checks.context import Emit
from nodeproof.fleet.agent.endpoint import choose_address
from nodeproof.fleet.agent.protocol import EndpointRequest
from nodeproof.fleet.links.tcp import listen_on
from nodeproof.probes import sysfs
from nodeproof.runner.survey import survey_node
from nodeproof.superbench.benchmarks import items_of, stands_for_all
from nodeproof.superbench.benchmarks.context import GROUP_VARIABLE, HostGroup
from nodeproof.superbench.codes import ReturnCode
from nodeproof.superbench.config.load import Entry, Mode, Variables
from nodeproof.superbench.local.results import Record, encode_records, rank_folders, read_records
from nodeproof.superbench.local.search_paths import search_paths

GRACE = 15.0  # seconds between asking a process to end and killing it
SO_FAR = "so-far.json"
_PROGRESS_SECONDS = 1.0
_PIECE = 100_000  # characters in a message


@dataclass(kw_only=True)
class Identity:
    hostname: str
    address: str = "127.0.0.1"
    interface: str = "lo"
    adapters: list[str] = field(default_factory=list)  # GUIDs


@dataclass(kw_only=True)
class Order:
    config: str
    entry: Entry
    mode: Mode
    group: HostGroup
    env: Variables
    raw_writes: bool


def describe(argument: bytes, emit: Emit) -> None:
    outward, with_info = msgspec.json.decode(argument, type=tuple[bool, bool])
    identity = Identity(hostname=socket.gethostname().partition(".")[0])
    if outward:
        identity.address, identity.interface = choose_address(EndpointRequest())
    guids = map(sysfs.read, sysfs.entries(Path("/sys/class/infiniband"), "*/node_guid"))
    identity.adapters = [guid.replace(":", "") for guid in guids if guid]
    emit("identity", identity)
    if with_info:
        from nodeproof.superbench.node_info import system_info

        _send(emit, "sys_info.json", json.dumps(system_info()))


def launch(argument: bytes, emit: Emit) -> None:
    """Emits each "file" in pieces, and "failed" if other nodes would wait for this one in vain."""
    order = msgspec.json.decode(argument, type=Order)
    mode, group, items = order.mode, order.group, items_of(order.entry)
    if group.node == 0 and len(group.hosts) > 1:
        with listen_on(group.addresses[0]) as spare:
            group.port = spare.getsockname()[1]
    emit("listening", group.port)
    count = mode.proc_num if mode.proc_num != "auto" else max(sum(gpu.visible for gpu in survey_node().gpus), 1)
    order.group = replace(group, ranks=1 if mode.name == "local" else count)
    as_one = mode.name != "local" and stands_for_all(items)
    batches = [[0]] if as_one else [list(range(count))] if mode.parallel else [[rank] for rank in range(count)]
    failed, seen = False, dict[Path, int]()
    with tempfile.TemporaryDirectory(prefix="nodeproof-") as name:
        (folder := Path(name)).joinpath("sb.config.yaml").write_text(order.config)
        (folder / "group.json").write_bytes(msgspec.json.encode(order.group))
        for batch in batches:
            processes = [_start(order, folder, rank, count) for rank in batch]
            late = _wait(processes, order.entry.timeout, partial(_send_progress, emit, folder, order.entry, seen))
            for first, process in zip(batch, processes, strict=True):
                own = folder / str(first)
                lost = (
                    (ReturnCode.TIMEOUT, "it timed out")
                    if process in late
                    else (ReturnCode.EXECUTION, _last_words(own, process))
                )
                places = _places(own, order.entry)
                for rank in range(count) if as_one else [first]:
                    failed |= _deliver(emit, places.get(rank, own), rank, order.entry, *lost)
                for path in own.glob("sb-*.log"):
                    _send(emit, path.name, path.read_text(errors="replace"))
    if failed and as_one:
        emit("failed", "its ranks failed")


def completed(records: list[Record], entry: Entry, code: ReturnCode, reason: str) -> list[Record]:
    """Whatever a rank did not record is recorded as failed."""
    failed = [
        Record(
            name=item.label,
            type=item.benchmark.type if item.benchmark else "micro",
            return_code=int(item.obstacle.code if item.obstacle else code),
            notes=[
                f"return code {item.obstacle.code}: {item.obstacle}"
                if item.obstacle
                else f"return code {code}: {reason}"
            ],
        )
        for item in items_of(entry)[len(records) :]
    ]
    return [*records, *failed]


def _substituted(text: str, rank: int, count: int) -> str:
    """As str.format would, but leaving the shell's own braces alone."""
    fields = r"\{proc_(rank|num)(:\d{0,2}d?)?\}|\{\{|\}\}"
    return re.sub(fields, lambda found: found[0].format(proc_rank=rank, proc_num=count), text)


def _start(order: Order, folder: Path, rank: int, count: int) -> subprocess.Popen[bytes]:
    group, mode, own = order.group, order.mode, folder / str(rank)
    variables = {
        "SB_WORKSPACE": Path.cwd(),
        "NNODES": len(group.fleet),
        "NODE_RANK": list(group.fleet).index(group.hosts[group.node]),
        "MASTER_ADDR": next(iter(group.fleet)),
        "MASTER_PORT": 29500,
        "OMP_NUM_THREADS": 1,
        "PROC_RANK": rank,
        GROUP_VARIABLE: folder / "group.json",
    }
    if mode.name != "local":
        ranks = {"LOCAL_RANK": rank, "RANK": group.node * count + rank, "WORLD_SIZE": len(group.hosts) * count}
        variables |= ranks
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    for name, value in (order.env | mode.env).items():
        if value is not None:  # only the name: the node's own value goes through
            text = _substituted(str(value), rank, count) if name in mode.env else str(value)
            environment[name] = re.sub(
                r"\$(\w+)|\$\{(\w+)\}", lambda found: environment.get(found[1] or found[2], ""), text
            )
    environment |= search_paths(environment)  # for the prefix's programs
    words = [sys.executable, "-P", "-m", "nodeproof", "sb", "exec", "--output-dir", str(own), "--only-show-errors"]
    words += [
        "-c",
        str(folder / "sb.config.yaml"),
        "-C",
        f"superbench.enable={json.dumps(order.entry.name, ensure_ascii=False)}",
    ]
    words += ["--allow-raw-writes"] * order.raw_writes
    if environment.get("SB_ENABLE_NSYS") == "1" and (rank == 0 or mode.name != "local"):
        trace = Path(environment.get("SB_NSYS_TRACE_DIR", "."), f"{order.entry.name}_{rank}_traces")
        words = ["nsys", "profile", f"--output={trace}", "--force-overwrite=true", "--trace=cuda,nvtx", *words]
    own.mkdir()
    with (own / "output").open("wb") as output:
        prefix = _substituted(mode.prefix, rank, count).strip() if mode.name == "local" else ""
        script = f"{prefix} {shlex.join(words)}"
        return subprocess.Popen(
            ["bash", "-c", script],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            process_group=0,
        )


def _wait(
    processes: list[subprocess.Popen[bytes]], timeout: float | None, meanwhile: Callable[[], None]
) -> list[subprocess.Popen[bytes]]:
    """Those that ran out of time. They are first asked to end, so that they can save what they have measured."""

    def running_after(seconds: float | None) -> list[subprocess.Popen[bytes]]:
        end = math.inf if seconds is None else time.monotonic() + seconds
        while (running := [each for each in processes if each.poll() is None]) and time.monotonic() < end:
            with contextlib.suppress(subprocess.TimeoutExpired):
                running[0].wait(min(end - time.monotonic(), _PROGRESS_SECONDS))
            meanwhile()
        return running

    late = running_after(timeout)
    for number, patience in ((signal.SIGTERM, GRACE), (signal.SIGKILL, 3.0)):
        for process in running_after(0):
            os.killpg(process.pid, number)
        running_after(patience)
    for process in processes:
        assert process.stdin
        process.stdin.close()
    return late


def _places(own: Path, entry: Entry) -> dict[int, Path]:
    """The folders that one process has written, by our number for each rank: a prefix may set PROC_RANK itself."""
    found = rank_folders(own / "benchmarks" / entry.name)
    return {number - min(found) + int(own.name): path for number, path in found.items()}


def _send_progress(emit: Emit, folder: Path, entry: Entry, seen: dict[Path, int]) -> None:
    """The models of a group that have finished are kept, even if the run is interrupted or this node is lost."""
    for own in folder.glob("[0-9]*") if entry.models else []:
        for rank, place in _places(own, entry).items():
            if (path := place / "results.json").exists() and seen.get(path) != (size := path.stat().st_size):
                seen[path] = size
                _send(emit, f"rank{rank}/{SO_FAR}", path.read_text())


def _last_words(folder: Path, process: subprocess.Popen[bytes]) -> str:
    said = (folder / "output").read_text(errors="replace").strip().rpartition("\n")[2][-400:]
    return f"its command ended with status {process.returncode} and no result" + (f": {said}" if said else "")


def _deliver(emit: Emit, folder: Path, rank: int, entry: Entry, code: ReturnCode, reason: str) -> bool:
    """Whether the rank failed."""
    records = read_records(folder / "results.json") if (folder / "results.json").exists() else []
    records = completed(records, entry, code, reason)
    _send(emit, f"rank{rank}/results.json", encode_records(records).decode())
    for path in (folder / "monitor.jsonl", folder / "rawdata.log"):
        if path.exists():
            _send(emit, f"rank{rank}/{path.name}", path.read_text(errors="replace"))
    return any(record.return_code for record in records)


def _send(emit: Emit, name: str, text: str) -> None:
    for start in range(0, len(text), _PIECE):
        emit("file", (name, text[start : start + _PIECE], start + _PIECE >= len(text)))
