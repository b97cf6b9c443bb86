"""The jobs that `sb run` starts on a node: describing it, and running one mode of one entry there."""

import contextlib
import json
import math
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from nodeproof.fleet.agent.endpoint import choose_address
from nodeproof.fleet.agent.protocol import EndpointRequest
from nodeproof.probes import sysfs
from nodeproof.processes.sockets import free_port
from nodeproof.records.messages import Emit, Listening
from nodeproof.runner.survey import survey_node
from nodeproof.superbench.benchmarks import Item, items_of, stands_for_all
from nodeproof.superbench.codes import Failure, ReturnCode
from nodeproof.superbench.config.environment import hide_values
from nodeproof.superbench.config.load import Entry, Mode
from nodeproof.superbench.hiding import hidden
from nodeproof.superbench.local.results import RESULTS_FILE, BenchmarkRecord, read_rank
from nodeproof.superbench.remote.messages import (
    DescribeRequest,
    HostDescribed,
    Identity,
    LaunchMessage,
    LaunchRequest,
    LogWritten,
    RankFile,
    RankRecords,
    RanksFailed,
)
from nodeproof.superbench.remote.rank_process import CONFIG_FILE, GROUP_FILE, RankProcess

GRACE = 15.0  # seconds between asking a process to end and killing it
RANK_FILES = re.compile(r"monitor\.jsonl|rawdata\.log|evidence-\d{1,4}\.json")
LOG_FILES = ("sb-exec.log", "sb-bench.log")
_PROGRESS_SECONDS = 0.5


def describe(request: DescribeRequest, emit: Emit[HostDescribed]) -> None:
    identity = Identity(hostname=socket.gethostname().partition(".")[0])
    if request.outward:
        identity.address, identity.interface = choose_address(EndpointRequest())
    guids = map(sysfs.read, sysfs.entries(Path("/sys/class/infiniband"), "*/node_guid"))
    identity.adapters = [guid.replace(":", "") for guid in guids if guid]
    info = None
    if request.with_info:
        from nodeproof.superbench.node_info import system_info

        info = json.dumps(system_info()).encode()
    emit(HostDescribed(identity, info))


def launch(request: LaunchRequest, emit: Emit[LaunchMessage]) -> None:
    hide_values(request.environment)
    mode = request.mode
    group = request.group
    if group.node == 0 and len(group.hosts) > 1:
        group.port = free_port(group.addresses[0])
    emit(Listening(group.port))
    count = _rank_count(mode)
    group.ranks = 1 if mode.name == "local" else count
    with tempfile.TemporaryDirectory(prefix="nodeproof-") as name:
        folder = Path(name)
        (folder / CONFIG_FILE).write_text(request.config)
        (folder / GROUP_FILE).write_bytes(msgspec.json.encode(group))
        _ModeRun(request, folder, count, emit).run()


def _rank_count(mode: Mode) -> int:
    if mode.proc_num == "auto":
        return max(sum(gpu.visible for gpu in survey_node().gpus), 1)
    return mode.proc_num


def completed(records: list[BenchmarkRecord], entry: Entry, failure: Failure) -> list[BenchmarkRecord]:
    """Whatever a rank did not record is recorded as failed."""
    missing = items_of(entry)[len(records) :]
    return [*records, *(_failed_record(item, item.obstacle or failure) for item in missing)]


def _failed_record(item: Item, failure: Failure) -> BenchmarkRecord:
    return BenchmarkRecord(
        name=item.label,
        type=item.benchmark.type if item.benchmark else "micro",
        return_code=int(failure.code),
        notes=[hidden(f"return code {failure.code}: {failure}")],
    )


class _ModeRun:
    """One mode of one entry on this node."""

    def __init__(self, request: LaunchRequest, folder: Path, count: int, emit: Emit[LaunchMessage]) -> None:
        self._request = request
        self._entry = request.entry
        self._folder = folder
        self._count = count
        self._emit = emit
        # Then one process forks every rank itself.
        self._one_for_all = request.mode.name != "local" and stands_for_all(items_of(request.entry))
        self._sizes_sent: dict[Path, int] = {}
        self._failed = False

    def run(self) -> None:
        for batch in self._batches():
            processes = [RankProcess(self._request, self._folder, rank, self._count) for rank in batch]
            late = self._wait(processes)
            for process in processes:
                self._send_results(process, timed_out=process in late)
        if self._failed and self._one_for_all:
            self._emit(RanksFailed())

    def _batches(self) -> list[list[int]]:
        """The ranks that start together."""
        if self._one_for_all:
            return [[0]]
        if self._request.mode.parallel:
            return [list(range(self._count))]
        return [[rank] for rank in range(self._count)]

    def _wait(self, processes: Sequence[RankProcess]) -> list[RankProcess]:
        """Those that ran out of time. They are first asked to end, so that they can save what they have measured."""
        late = self._running_after(processes, self._entry.timeout)
        for number, seconds in ((signal.SIGTERM, GRACE), (signal.SIGKILL, 3.0)):
            for rank in self._running_after(processes, 0):
                os.killpg(rank.process.pid, number)
            self._running_after(processes, seconds)
        for rank in processes:
            rank.cut_lifeline()
        return late

    def _running_after(self, processes: Sequence[RankProcess], seconds: float | None) -> list[RankProcess]:
        end = math.inf if seconds is None else time.monotonic() + seconds
        while (running := [rank for rank in processes if rank.running]) and time.monotonic() < end:
            with contextlib.suppress(subprocess.TimeoutExpired):
                running[0].process.wait(min(end - time.monotonic(), _PROGRESS_SECONDS))
            for rank in processes:
                self._send_progress(rank)
        return running

    def _send_progress(self, process: RankProcess) -> None:
        """What has been measured or found so far is kept, even if the run is interrupted or this node is lost."""
        for rank, folder in process.result_folders().items():
            path = folder / RESULTS_FILE
            if path.exists() and self._sizes_sent.get(path) != (size := path.stat().st_size):
                self._sizes_sent[path] = size
                self._emit(RankRecords(rank, read_rank(folder), final=False))
                self._send_files(rank, folder)

    def _send_results(self, process: RankProcess, *, timed_out: bool) -> None:
        failure = process.why_no_result()
        if timed_out:
            failure = Failure(ReturnCode.TIMEOUT, "it timed out")
        folders = process.result_folders()
        ranks = range(self._count) if self._one_for_all else [process.rank]
        for rank in ranks:
            self._send_rank(rank, folders.get(rank, process.folder), failure)
        for path in (process.folder / name for name in LOG_FILES):
            if path.exists():
                self._emit(LogWritten(path.name, path.read_bytes()))

    def _send_rank(self, rank: int, folder: Path, failure: Failure) -> None:
        records = completed(read_rank(folder), self._entry, failure)
        self._failed |= any(record.return_code for record in records)
        self._emit(RankRecords(rank, records, final=True))
        self._send_files(rank, folder)

    def _send_files(self, rank: int, folder: Path) -> None:
        for path in sorted(folder.iterdir()):
            if RANK_FILES.fullmatch(path.name):
                self._emit(RankFile(rank, path.name, path.read_bytes()))
