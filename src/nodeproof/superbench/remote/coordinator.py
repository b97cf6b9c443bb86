"""`sb run`: each entry's modes on the hosts, with the results brought back into SuperBench's folders."""

import asyncio
import json
import logging
import os
import re
import secrets
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from nodeproof.errors import InputError
from nodeproof.fleet.agent.connections import Connections
from nodeproof.fleet.agent.protocol import JobRequest
from nodeproof.fleet.agent.session import NodeLost, run_together
from nodeproof.fleet.launchers.ssh import SshLauncher
from nodeproof.superbench.benchmarks import items_of
from nodeproof.superbench.benchmarks.context import HostGroup
from nodeproof.superbench.codes import ReturnCode
from nodeproof.superbench.config import patterns
from nodeproof.superbench.config.load import Config, Entry, Mode
from nodeproof.superbench.local.preview import announce_obstacles
from nodeproof.superbench.local.results import (
    Record,
    encode_records,
    rank_folders,
    read_records,
    set_aside,
    summarise_node,
)
from nodeproof.superbench.log import log, log_to
from nodeproof.superbench.remote import launch
from nodeproof.superbench.remote.launch import Identity, Order
from nodeproof.support.files import write_atomically

_NO_LIMIT = 60 * 86400.0
_DESCRIBE_SECONDS = 180.0
_PROFILING = ("SB_ENABLE_NSYS", "SB_NSYS_TRACE_DIR")  # set where `run` is typed, and meant for the nodes
_FILE = re.compile(r"rank(\d{1,4})/(results\.json|monitor\.jsonl|rawdata\.log)|sb-(exec|bench)\.log|sys_info\.json")


@dataclass
class _Host:
    key: str  # its name in the inventory
    identity: Identity
    name: str = ""  # in the results
    files: dict[str, str] = field(default_factory=dict)  # that have arrived whole
    pieces: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    so_far: dict[int, list[Record]] = field(default_factory=dict)  # by rank, while its process runs
    trouble: str = ""
    ranks: int = 0  # that the present entry has had here

    def receive(self, kind: str, content: bytes) -> None:
        if kind == "identity":
            self.identity = msgspec.json.decode(content, type=Identity)
        elif kind == "file":
            name, piece, last = msgspec.json.decode(content, type=tuple[str, str, bool])
            self.pieces[name].append(piece)
            if last and (rank := re.fullmatch(rf"rank(\d{{1,4}})/{launch.SO_FAR}", name)):
                self.so_far[int(rank[1])] = msgspec.json.decode("".join(self.pieces.pop(name)), type=list[Record])
            elif last and _FILE.fullmatch(name):
                self.files[name] = self.files.get(name, "") + "".join(self.pieces.pop(name))
        elif kind in ("failed", "unable"):
            self.trouble = msgspec.json.decode(content)


async def run(config: Config, launcher: SshLauncher, folder: Path, *, info: bool, raw_writes: bool) -> bool:
    """Whether every benchmark succeeded on every host."""
    log_to(folder / "sb-run.log")
    announce_obstacles(config, with_modes=True)
    write_atomically(folder / "sb.config.yaml", config.text.encode())
    async with Connections(launcher) as connections:
        coordinator = _RunCoordinator(config, launcher, connections, folder, raw_writes)
        await coordinator.meet(info)
        plans = [(entry, [(mode, coordinator.rounds(entry, mode)) for mode in entry.modes]) for entry in config.enabled]
        try:
            for entry, modes in plans:
                await coordinator.run_entry(entry, modes)
        finally:
            coordinator.summarise()
    return coordinator.succeeded


class _RunCoordinator:
    def __init__(
        self, config: Config, launcher: SshLauncher, connections: Connections, folder: Path, raw_writes: bool
    ) -> None:
        self._config, self._launcher, self._connections = config, launcher, connections
        self._folder, self._raw_writes = folder, raw_writes
        self._hosts = [_Host(key, Identity(hostname=key)) for key in launcher.nodes]
        self._said = set[str]()
        self.succeeded = True

    async def meet(self, info: bool) -> None:
        """Learn each host's own name, by which the results know it."""
        remote = len(self._hosts) > 1 and not all(host.local for host in self._launcher.hosts.values())
        outward = remote and any(mode.across_nodes for entry in self._config.enabled for mode in entry.modes)
        request = JobRequest(
            function=f"{launch.__name__}:describe", argument=(outward, info), deadline=_DESCRIBE_SECONDS
        )

        async def ask(host: _Host) -> None:
            try:
                async with self._connections.use(host.key) as (session,):
                    if error := (await session.job(request, host.receive)).error:
                        raise NodeLost(host.key, "node-error", f"could not describe itself: {error}")
            except NodeLost as loss:
                hint = ". `nodeproof sb deploy` installs it" if loss.code == "node-not-installed" else ""
                log.error(f"{host.key} {loss}{hint}")
                self.succeeded = False

        await asyncio.gather(*map(ask, self._hosts))
        taken = Counter[str]()
        namesakes = Counter(host.identity.hostname for host in self._hosts)
        for host in self._hosts:
            name = host.identity.hostname if namesakes[host.identity.hostname] == 1 else host.key
            name = re.sub(r"[^\w.:@-]|^\.", "_", name)[:200] or "_"  # it becomes a folder
            taken[name] += 1
            host.name = name if taken[name] == 1 else f"{name}-{taken[name]}"
            self._store(host, None)
        self._hosts.sort(key=lambda host: host.name)
        write_atomically(self._folder / "hostfile", "".join(f"{host.name}\n" for host in self._hosts).encode())

    def rounds(self, entry: Entry, mode: Mode) -> patterns.Rounds:
        names, everyone = [host.name for host in self._hosts], range(len(self._hosts))
        if not mode.across_nodes:
            return [[(position,) for position in everyone]]
        if mode.pattern is None:
            return [[tuple(everyone)]]
        rounds = patterns.rounds_of(mode.pattern, names, {host.name: host.identity.adapters for host in self._hosts})
        with (self._folder / "mpi_pattern.txt").open("a") as file:
            print(
                f"benchmark_name: {entry.name} pattern_type: {mode.pattern.type}",
                *patterns.as_text(rounds, names),
                "",
                sep="\n",
                file=file,
            )
        if not rounds:
            log.error(f"{entry.name}: the pattern {mode.pattern.type} makes no group of {len(names)} host(s)")
        elif idle := sorted(set(everyone) - {position for groups in rounds for group in groups for position in group}):
            log.warning(f"{entry.name}: the pattern leaves out {', '.join(names[position] for position in idle)}")
        return rounds

    async def run_entry(self, entry: Entry, modes: list[tuple[Mode, patterns.Rounds]]) -> None:
        for host in self._hosts if modes else []:
            host.ranks = 0
            for earlier in rank_folders(self._place(host) / "benchmarks" / entry.name).values():
                set_aside(earlier)
        for mode, rounds in modes:
            log.info(f"{entry.name}: {mode.name} mode on {len(self._hosts)} host(s)")
            for host in [] if rounds else self._hosts:
                self._keep_results(host, entry, mode, ReturnCode.BAD_ARGUMENT, "the pattern makes no group")
            for serial, groups in enumerate(rounds):
                await asyncio.gather(
                    *(self._run_group(entry, mode, group, serial, parallel) for parallel, group in enumerate(groups))
                )

    async def _run_group(
        self, entry: Entry, mode: Mode, positions: tuple[int, ...], serial: int, parallel: int
    ) -> None:
        members, token = [self._hosts[position] for position in positions], secrets.token_hex(16)
        by_key = {host.key: host for host in members}
        indices = {"SB_MODE_SERIAL_INDEX": serial, "SB_MODE_PARALLEL_INDEX": parallel} if mode.pattern else {}
        turns = 1 if mode.parallel else 1024 if mode.proc_num == "auto" else mode.proc_num

        def request(position: int, port: int) -> JobRequest:
            group = HostGroup(
                hosts=[host.name for host in members],
                addresses=[host.identity.address for host in members],
                node=position,
                interface=members[position].identity.interface,
                port=port,
                token=token,
                fleet={host.name: self._launcher.hosts[host.key].address for host in self._hosts},
                adapters={host.name: host.identity.adapters for host in members},
                mca={name: str(value) for name, value in mode.mca.items()},
                forwarded=list(self._config.env | mode.env),
            )
            env = {name: os.environ[name] for name in _PROFILING if name in os.environ} | self._config.env | indices
            order = Order(
                config=self._config.text, entry=entry, mode=mode, group=group, env=env, raw_writes=self._raw_writes
            )
            deadline = turns * (entry.timeout + 2 * launch.GRACE) + 60 if entry.timeout else _NO_LIMIT
            return JobRequest(function=f"{launch.__name__}:launch", argument=order, deadline=min(deadline, _NO_LIMIT))

        def receive(key: str, kind: str, content: bytes) -> None:
            by_key[key].receive(kind, content)
            for record in by_key[key].so_far.get(0, []):  # a group of models can take an hour
                self._say_once(logging.INFO, f"{record.name}: ended on {by_key[key].name}", record.name)

        code, reason = ReturnCode.DISTRIBUTED_SETUP, "the run was interrupted"
        try:
            if not all(item.obstacle for item in items_of(entry)):
                async with self._connections.use(*by_key) as sessions:
                    await run_together(sessions, request, receive)
            reason = "; ".join(f"{host.name}: {host.trouble}" for host in members if host.trouble)
        except NodeLost as loss:
            reason = f"{loss.node} {loss}"
        except asyncio.CancelledError:
            code = ReturnCode.TIMEOUT
            raise
        finally:
            for host in members:
                alone = len(members) == 1 and code != ReturnCode.TIMEOUT
                self._keep_results(host, entry, mode, ReturnCode.EXECUTION if alone else code, reason)

    def _keep_results(self, host: _Host, entry: Entry, mode: Mode, code: ReturnCode, reason: str) -> None:
        """What a rank did not send is recorded as failed. Later modes and rounds go on with the numbering."""
        sent = sum(name.endswith("/results.json") for name in host.files)
        count = max(sent, max(host.so_far, default=0) + 1) if mode.proc_num == "auto" else mode.proc_num
        for rank in range(count):
            if f"rank{rank}/results.json" not in host.files:
                records = launch.completed(host.so_far.get(rank, []), entry, code, reason)
                host.files[f"rank{rank}/results.json"] = encode_records(records).decode()
        self._store(host, entry)
        for rank in range(host.ranks, host.ranks + count):
            for record in read_records(self._place(host) / "benchmarks" / entry.name / f"rank{rank}" / "results.json"):
                self.succeeded &= not record.return_code
                for note in record.notes:
                    self._relay(host, rank, f"{record.name}: {note}", failure=note.startswith("return code"))
        host.ranks, host.trouble = host.ranks + count, ""

    def _relay(self, host: _Host, rank: int, text: str, *, failure: bool) -> None:
        """Each host's failure is shown once, and a note that many hosts share, once in all."""
        if failure:
            self._say_once(logging.ERROR, f"{host.name}, rank {rank}: {text}", f"{host.name} {text}")
        else:
            self._say_once(logging.WARNING, text, text)

    def _say_once(self, level: int, text: str, key: str) -> None:
        if key not in self._said:
            self._said.add(key)
            log.log(level, text)

    def _place(self, host: _Host) -> Path:
        return self._folder / "nodes" / host.name

    def _store(self, host: _Host, entry: Entry | None) -> None:
        for name, text in host.files.items():
            ranked, path = re.fullmatch(r"rank(\d+)/(.*)", name), self._place(host) / name
            if ranked and entry:
                path = self._place(host) / "benchmarks" / entry.name / f"rank{host.ranks + int(ranked[1])}" / ranked[2]
            earlier = path.read_bytes() if name.startswith("sb-") and path.exists() else b""
            write_atomically(path, earlier + text.encode())
        host.files.clear()
        host.pieces.clear()
        host.so_far.clear()

    def summarise(self) -> None:
        lines = []
        for host in self._hosts:
            try:
                lines.append(json.dumps(summarise_node(self._place(host)) | {"node": host.name}) + "\n")
            except InputError as error:  # a damaged file from an earlier run in the same folder
                log.error(str(error))
                lines.append(json.dumps({"node": host.name}) + "\n")
                self.succeeded = False
        write_atomically(path := self._folder / "results-summary.jsonl", "".join(lines).encode())
        log.info(f"Results are in {path}")
