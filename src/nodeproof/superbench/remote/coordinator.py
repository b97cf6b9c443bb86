"""`sb run`: each entry's modes on the hosts, with the results brought back into SuperBench's folders."""

import asyncio
import json
import logging
import os
import secrets
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import assert_never

from nodeproof.fleet.agent.connections import Connections
from nodeproof.fleet.agent.session import NodeLost
from nodeproof.fleet.agent.together import run_together
from nodeproof.fleet.launchers.base import Launcher
from nodeproof.processes.jobs import Job
from nodeproof.records.messages import JobEnded, Listening
from nodeproof.superbench.benchmarks import items_of
from nodeproof.superbench.benchmarks.context import HostGroup
from nodeproof.superbench.codes import Failure, ReturnCode
from nodeproof.superbench.config import patterns
from nodeproof.superbench.config.load import Config, Entry, Mode
from nodeproof.superbench.local.results import (
    RESULTS_FILE,
    BenchmarkRecord,
    encode_records,
    rank_folders,
    set_aside,
    summarise_node,
)
from nodeproof.superbench.log import log
from nodeproof.superbench.outcome import Outcome
from nodeproof.superbench.remote import launch
from nodeproof.superbench.remote.folder import CONFIG_FILE, HOSTS_FILE, PATTERN_FILE, SUMMARY_FILE, RunFolder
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
from nodeproof.support import writing
from nodeproof.support.file_names import safe_file_name

_NO_LIMIT = 60 * 86400.0
_DESCRIBE_SECONDS = 180.0
_PROFILING = ("SB_ENABLE_NSYS", "SB_NSYS_TRACE_DIR")  # set where `run` is typed, and meant for the nodes
_MOST_RANKS = 1024  # that `proc_num: auto` may stand for


@dataclass
class _Delivery:
    """What has arrived from one host for one round of a mode."""

    records: dict[int, list[BenchmarkRecord]] = field(default_factory=dict)  # by rank
    files: dict[tuple[int, str], bytes] = field(default_factory=dict)  # by rank and name
    logs: defaultdict[str, bytes] = field(default_factory=lambda: defaultdict(bytes))
    trouble: str = ""
    ended: set[int] = field(default_factory=set)  # the ranks whose records are final

    def receive(self, message: LaunchMessage | JobEnded) -> None:
        """A node's names for its files are not trusted as paths."""
        match message:
            case RankRecords(rank, records, final):
                self.records[rank] = records
                if final:
                    self.ended.add(rank)
            case RankFile(rank, name, content):
                if launch.RANK_FILES.fullmatch(name):
                    self.files[rank, name] = content
            case LogWritten(name, content):
                if name in launch.LOG_FILES:
                    self.logs[name] += content
            case RanksFailed():
                self.trouble = "its ranks failed"
            case JobEnded() if message.ends_group:
                self.trouble = message.explanation
            case JobEnded() | Listening():
                pass
            case _:
                assert_never(message)


@dataclass
class _Host:
    key: str  # its name in the inventory
    identity: Identity
    system_info: bytes | None = None
    name: str = ""  # in the results
    ranks: int = 0  # that the present entry has had here


async def run(
    config: Config, launcher: Launcher, folder: RunFolder, outcome: Outcome, *, info: bool, raw_writes: bool
) -> None:
    outcome.incomplete |= bool(config.absent)
    folder.write(CONFIG_FILE, config.text)
    async with Connections(launcher) as connections:
        coordinator = _RunCoordinator(config, connections, folder, outcome, raw_writes)
        await coordinator.describe_hosts(info)
        plans = [(entry, [(mode, coordinator.rounds(entry, mode)) for mode in entry.modes]) for entry in config.enabled]
        try:
            for entry, modes in plans:
                await coordinator.run_entry(entry, modes)
        finally:
            coordinator.summarise()


class _RunCoordinator:
    def __init__(
        self, config: Config, connections: Connections, folder: RunFolder, outcome: Outcome, raw_writes: bool
    ) -> None:
        self._config = config
        self._launcher = connections.launcher
        self._connections = connections
        self._folder = folder
        self._outcome = outcome
        self._raw_writes = raw_writes
        self._hosts = [_Host(key, Identity(hostname=key)) for key in self._launcher.nodes]
        self._said = set[str]()
        self._begun: list[str] = []  # entries: the folder may also hold an earlier run's
        self._patterns = ""

    async def describe_hosts(self, with_info: bool) -> None:
        """Learn each host's own name, by which the results know it."""
        remote = len(self._hosts) > 1 and not all(map(self._launcher.is_local, self._launcher.nodes))
        across_nodes = any(mode.across_nodes for entry in self._config.enabled for mode in entry.modes)
        request = DescribeRequest(outward=remote and across_nodes, with_info=with_info)
        await asyncio.gather(*(self._describe(host, request) for host in self._hosts))
        self._name_hosts()
        for host in self._hosts:
            if host.system_info is not None:
                set_aside(path := self._place(host) / "sys_info.json")
                writing.create(path, host.system_info)
        self._folder.write(HOSTS_FILE, "".join(f"{host.name}\n" for host in self._hosts))

    async def _describe(self, host: _Host, request: DescribeRequest) -> None:
        def receive(message: HostDescribed) -> None:
            host.identity = message.identity
            host.system_info = message.system_info

        job = Job(function=launch.describe, argument=request, deadline=_DESCRIBE_SECONDS)
        try:
            async with self._connections.use(host.key) as (session,):
                ended = await session.run(job, receive)
                if ended.ending != "finished":
                    raise NodeLost(host.key, "node-error", f"could not describe itself: {ended.explanation}")
        except NodeLost as loss:
            hint = ". `nodeproof sb deploy` installs it" if loss.code == "node-not-installed" else ""
            log.error(f"{host.key} {loss}{hint}")
            self._outcome.incomplete = True

    def _name_hosts(self) -> None:
        """Hosts that share their own name go by the inventory's. Each name becomes a folder."""
        taken = Counter[str]()
        namesakes = Counter(host.identity.hostname for host in self._hosts)
        for host in self._hosts:
            name = host.identity.hostname if namesakes[host.identity.hostname] == 1 else host.key
            name = safe_file_name(name, also_allowed=":@")
            taken[name] += 1
            host.name = name if taken[name] == 1 else f"{name}-{taken[name]}"
        self._hosts.sort(key=lambda host: host.name)

    def rounds(self, entry: Entry, mode: Mode) -> patterns.Rounds:
        names = [host.name for host in self._hosts]
        everyone = range(len(names))
        if not mode.across_nodes:
            return [[(position,) for position in everyone]]
        if mode.pattern is None:
            return [[tuple(everyone)]]
        rounds = patterns.rounds_of(mode.pattern, names, {host.name: host.identity.adapters for host in self._hosts})
        heading = f"benchmark_name: {entry.name} pattern_type: {mode.pattern.type}"
        self._patterns += "\n".join([heading, *patterns.as_text(rounds, names), "", ""])
        self._folder.write(PATTERN_FILE, self._patterns)
        busy = {position for groups in rounds for group in groups for position in group}
        if not rounds:
            log.error(f"{entry.name}: the pattern {mode.pattern.type} makes no group of {len(names)} host(s)")
        elif idle := [names[position] for position in everyone if position not in busy]:
            log.warning(f"{entry.name}: the pattern leaves out {', '.join(idle)}")
            self._outcome.incomplete = True
        return rounds

    async def run_entry(self, entry: Entry, modes: list[tuple[Mode, patterns.Rounds]]) -> None:
        for host in self._hosts:
            host.ranks = 0
            for earlier in rank_folders(self._place(host) / "benchmarks" / entry.name).values():
                set_aside(earlier)
        self._begun.append(entry.name)
        if not modes:
            self._never_launched(entry, Mode(name="local"), "it has no `modes`, so nothing was launched")
        for mode, rounds in modes:
            log.info(f"{entry.name}: {mode.name} mode on {len(self._hosts)} host(s)")
            if not rounds:
                self._never_launched(entry, mode, "the pattern makes no group")
            for serial, groups in enumerate(rounds):
                await asyncio.gather(
                    *(self._run_group(entry, mode, group, serial, parallel) for parallel, group in enumerate(groups))
                )

    def _never_launched(self, entry: Entry, mode: Mode, reason: str) -> None:
        for host in self._hosts:
            self._keep(host, _Delivery(), entry, mode, Failure(ReturnCode.BAD_ARGUMENT, reason))

    async def _run_group(
        self, entry: Entry, mode: Mode, positions: tuple[int, ...], serial: int, parallel: int
    ) -> None:
        members = [self._hosts[position] for position in positions]
        deliveries = [_Delivery() for _ in members]
        request = self._request(entry, mode, members)
        if mode.pattern:
            request.env |= {"SB_MODE_SERIAL_INDEX": serial, "SB_MODE_PARALLEL_INDEX": parallel}
        code = ReturnCode.EXECUTION if len(members) == 1 else ReturnCode.DISTRIBUTED_SETUP
        reason = "the run was interrupted"
        try:
            if not all(item.obstacle for item in items_of(entry)):
                await self._launch(request, members, deliveries)
            troubles = zip(members, (delivery.trouble for delivery in deliveries), strict=True)
            reason = "; ".join(f"{host.name}: {trouble}" for host, trouble in troubles if trouble)
        except NodeLost as loss:
            reason = f"{loss.node} {loss}"
        except asyncio.CancelledError:
            code = ReturnCode.TIMEOUT
            raise
        finally:
            for delivery in deliveries:  # before anything is saved, which may fail
                self._count(delivery)
            for host, delivery in zip(members, deliveries, strict=True):
                self._keep(host, delivery, entry, mode, Failure(code, reason))

    def _count(self, delivery: _Delivery) -> None:
        """Only what a node has reported can be a fault."""
        for rank, records in delivery.records.items():
            for record in records:
                self._outcome.count(record.return_code, cut_short=rank not in delivery.ended)

    def _request(self, entry: Entry, mode: Mode, members: list[_Host]) -> LaunchRequest:
        """What the members' requests have in common."""
        group = HostGroup(
            hosts=[host.name for host in members],
            addresses=[host.identity.address for host in members],
            token=secrets.token_hex(16),
            fleet={host.name: self._launcher.host_name(host.key) for host in self._hosts},
            adapters={host.name: host.identity.adapters for host in members},
            mca={name: str(value) for name, value in mode.mca.items()},
            forwarded=list(self._config.env | mode.env),
        )
        env = {name: os.environ[name] for name in _PROFILING if name in os.environ} | self._config.env
        return LaunchRequest(
            config=self._config.text,
            environment=self._config.environment,
            entry=entry,
            mode=mode,
            group=group,
            env=env,
            raw_writes=self._raw_writes,
        )

    async def _launch(self, request: LaunchRequest, members: list[_Host], deliveries: list[_Delivery]) -> None:
        def job_for(position: int, port: int) -> Job[LaunchRequest, LaunchMessage]:
            group = replace(request.group, node=position, port=port, interface=members[position].identity.interface)
            deadline = _deadline(request.entry, request.mode)
            return Job(function=launch.launch, argument=replace(request, group=group), deadline=deadline)

        def receive(position: int, message: LaunchMessage | JobEnded) -> None:
            deliveries[position].receive(message)
            if isinstance(message, RankRecords):
                for record in message.records:
                    self._show_progress(request.entry, members[position], record)

        async with self._connections.use(*(host.key for host in members)) as sessions:
            await run_together(sessions, job_for, receive)

    def _show_progress(self, entry: Entry, host: _Host, record: BenchmarkRecord) -> None:
        """Work that still goes on has the return code of a time-out."""
        if record.result.keys() - {"return_code"}:
            self._say_once(logging.DEBUG, f"{record.name}: first figures from {host.name}", f"{record.name} figures")
        if entry.models and record.return_code != ReturnCode.TIMEOUT:  # a group of models can take an hour
            self._say_once(logging.INFO, f"{record.name}: ended on {host.name}", record.name)

    def _keep(self, host: _Host, delivery: _Delivery, entry: Entry, mode: Mode, failure: Failure) -> None:
        """What a rank did not send is recorded as `failure`. Later modes and rounds go on with the numbering."""
        place = self._place(host)
        entry_folder = place / "benchmarks" / entry.name
        count = max(delivery.records, default=0) + 1 if mode.proc_num == "auto" else mode.proc_num
        for rank in range(count):
            number = host.ranks + rank
            records = launch.completed(delivery.records.get(rank, []), entry, failure)
            for record in records:
                self._outcome.incomplete |= bool(record.return_code)
                self._relay_notes(host, number, record)
            writing.create(entry_folder / f"rank{number}" / RESULTS_FILE, encode_records(records))
        for (rank, name), content in delivery.files.items():
            writing.create(entry_folder / f"rank{host.ranks + rank}" / name, content)
        for name, content in delivery.logs.items():
            writing.append(place / name, content)
        host.ranks += count

    def _relay_notes(self, host: _Host, rank: int, record: BenchmarkRecord) -> None:
        """Each host's failure is shown once, and a note that many hosts share, once in all."""
        for note in record.notes:
            text = f"{record.name}: {note}"
            if record.return_code:
                self._say_once(logging.ERROR, f"{host.name}, rank {rank}: {text}", f"{host.name} {text}")
            else:
                self._say_once(logging.WARNING, text, text)

    def _say_once(self, level: int, text: str, key: str) -> None:
        if key not in self._said:
            self._said.add(key)
            log.log(level, text)

    def _place(self, host: _Host) -> Path:
        return self._folder.path / "nodes" / host.name

    def summarise(self) -> None:
        rows = [summarise_node(self._place(host), self._begun) | {"node": host.name} for host in self._hosts]
        self._folder.write(SUMMARY_FILE, "".join(json.dumps(row) + "\n" for row in rows))
        log.info(f"Results are in {self._folder.path / SUMMARY_FILE}")


def _deadline(entry: Entry, mode: Mode) -> float:
    """For a node's whole job. The job itself holds each rank to the entry's time-out."""
    if not entry.timeout:
        return _NO_LIMIT
    ranks = _MOST_RANKS if mode.proc_num == "auto" else mode.proc_num
    turns = 1 if mode.parallel else ranks
    return min(turns * (entry.timeout + 2 * launch.GRACE) + 60, _NO_LIMIT)
