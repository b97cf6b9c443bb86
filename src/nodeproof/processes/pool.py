"""Run jobs in supervised child processes, each with its own process group, deadline and pipe."""

import contextlib
import itertools
import os
import secrets
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import msgspec

import nodeproof
from nodeproof.processes.fork_server import MAX_PACKET, Notice, Request, kill_group, remove_scratch

Ending = Literal["finished", "crashed", "timed-out", "stopped"]

_PRELOADS = {
    False: ["pynvml", "numpy.random", "nodeproof.runner.worker", "nodeproof.runner.survey_jobs"],
    True: ["torch", "numpy.random", "numpy.fft", "nodeproof.runner.worker"],
}
_IMPORT_DEADLINE = 180.0  # torch on a cold network file system
_KILL_GRACE = 3.0  # a process that is stuck in the driver may never die
_LOG_TAIL = 4000


@dataclass(kw_only=True)
class Job:
    function: str  # "module:name" of a function(argument: bytes, emit)
    argument: object = None  # sent as JSON
    deadline: float | None  # seconds from the start of its process
    on_message: Callable[[str, Any], None]
    needs_torch: bool = False
    environment: dict[str, str] = field(default_factory=dict)
    # A process that is killed cannot tidy up. With this, `tempfile` uses a folder that is removed when the job ends.
    own_scratch: bool = False


@dataclass(kw_only=True, eq=False)
class Child:
    job: Job
    pid: int | None = None
    started: float = field(default_factory=time.monotonic)
    ending: Ending | None = None  # set once the process is gone, or given up for lost
    reason: str = ""  # how it crashed
    log: str = ""
    _pipe: int
    _output: int
    _scratch: str | None = None
    _buffer: bytes = b""
    _done: bool = False
    _killed: tuple[Ending, float] | None = None


@dataclass
class _Server:
    process: subprocess.Popen[bytes]
    channel: socket.socket
    children: dict[int, Child] = field(default_factory=dict)


class Pool:
    """Two fork servers, one with torch and one without, so that light jobs need not wait for torch's import."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._servers: dict[bool, _Server] = {}
        self._numbers = itertools.count()
        self._hung: set[bool] = set()  # servers whose imports never ended; they are not waited for again

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for server in list(self._servers.values()):
            self._end_server(server, "stopped")
        self._selector.close()

    def warm_up(self, needs_torch: bool) -> None:
        """Start a server now, so that its imports overlap other work."""
        if needs_torch in self._servers:
            return
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        # The package may run from a source tree or a shipped archive, with nothing installed.
        paths = [str(Path(nodeproof.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths)), "OPENBLAS_NUM_THREADS": "1"}
        if needs_torch and os.uname().machine != "x86_64":  # there, torch's own products go through OpenBLAS
            del environment["OPENBLAS_NUM_THREADS"]
        with theirs:
            process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "nodeproof.processes.fork_server",
                    str(theirs.fileno()),
                    *_PRELOADS[needs_torch],
                ],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=environment,
                start_new_session=True,  # Ctrl-C is for the supervisor alone
            )
        server = self._servers[needs_torch] = _Server(process, ours)
        self._selector.register(ours, selectors.EVENT_READ, server)

    def start(self, job: Job) -> Child:
        if job.needs_torch in self._hung:
            return Child(job=job, ending="timed-out", _pipe=-1, _output=-1)
        self.warm_up(job.needs_torch)
        server, number = self._servers[job.needs_torch], next(self._numbers)
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        child = server.children[number] = Child(job=job, _pipe=reader, _output=os.memfd_create("output"))
        child._scratch = _scratch_name() if job.own_scratch else None
        self._selector.register(reader, selectors.EVENT_READ, child)
        with os.fdopen(os.memfd_create("argument"), "wb") as argument, contextlib.suppress(ConnectionError):
            argument.write(msgspec.json.encode(job.argument))
            argument.flush()
            request = msgspec.json.encode(Request(number, job.function, job.environment, child._scratch))
            socket.send_fds(server.channel, [request], [argument.fileno(), writer, child._output])
        os.close(writer)
        return child

    def stop(self, child: Child, ending: Ending = "stopped") -> None:
        if child.ending is None and child._killed is None:
            child._killed = (ending, time.monotonic())
            if child.pid is not None:
                kill_group(child.pid)

    def poll(self, timeout: float = 0.05) -> None:
        """Deliver messages, enforce deadlines, and set the `ending` of children that are gone."""
        for key, _ in self._selector.select(timeout):
            if isinstance(key.data, Child):
                self._read_messages(key.data)
            else:
                self._read_notice(key.data)
        now = time.monotonic()
        for server in list(self._servers.values()):
            for number, child in list(server.children.items()):
                if child._killed and now - child._killed[1] > _KILL_GRACE:
                    self._end(server.children.pop(number), None)
                elif child.pid is None and now - child.started > _IMPORT_DEADLINE:
                    self._hung.add(child.job.needs_torch)
                    self._end_server(server, "timed-out")
                    break
                elif child.pid is not None and child.job.deadline and now - child.started > child.job.deadline:
                    self.stop(child, "timed-out")

    def wait(self, children: list[Child], cancelled: Callable[[], bool] = lambda: False) -> None:
        while any(child.ending is None for child in children) and not cancelled():
            self.poll()

    def _read_messages(self, child: Child) -> None:
        while child.ending is None and child._pipe in self._selector.get_map():
            try:
                data = os.read(child._pipe, 1 << 16)
            except BlockingIOError:
                return
            if not data:
                self._selector.unregister(child._pipe)
            *lines, child._buffer = (child._buffer + data).split(b"\n")
            for kind, content in map(msgspec.json.decode, lines):
                if kind == "done":
                    child._done = True
                else:
                    child.job.on_message(kind, content)

    def _read_notice(self, server: _Server) -> None:
        try:
            packet = server.channel.recv(MAX_PACKET)
        except ConnectionError:
            packet = b""
        if not packet:
            self._end_server(server, "crashed")
            return
        notice = msgspec.json.decode(packet, type=Notice)
        child = server.children.get(notice.job)
        if notice.pid is not None and (child is None or child._killed):  # stopped before it had started
            kill_group(notice.pid)
        elif child is not None and notice.pid is not None:
            child.pid, child.started = notice.pid, time.monotonic()
        elif child is not None:
            self._end(server.children.pop(notice.job), notice.exit_code)

    def _end(self, child: Child, exit_code: int | None) -> None:
        self._read_messages(child)
        if child._pipe in self._selector.get_map():
            self._selector.unregister(child._pipe)
        size = os.fstat(child._output).st_size
        child.log = os.pread(child._output, _LOG_TAIL, max(0, size - _LOG_TAIL)).decode(errors="replace").strip()
        os.close(child._pipe)
        os.close(child._output)
        remove_scratch(child._scratch)  # in case the server did not live to do it
        child.ending = "finished" if child._done else child._killed[0] if child._killed else "crashed"
        if child.ending == "crashed":
            child.reason = _describe_exit(exit_code)

    def _end_server(self, server: _Server, ending: Ending) -> None:
        self._servers = {key: other for key, other in self._servers.items() if other is not server}
        self._selector.unregister(server.channel)
        server.channel.close()
        for child in server.children.values():
            self.stop(child, ending)
        # A server with children reaps them and exits by itself. One without may still be importing.
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.process.wait(_KILL_GRACE if any(child.pid for child in server.children.values()) else 0)
        server.process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.process.wait(_KILL_GRACE)
        for child in server.children.values():
            self._end(child, server.process.returncode)
        server.children.clear()


def _scratch_name() -> str | None:
    try:
        return f"{tempfile.gettempdir()}/nodeproof-{secrets.token_hex(4)}"
    except FileNotFoundError:  # no folder can be written
        return None


def _describe_exit(code: int | None) -> str:
    if code is not None and code < 0:
        hint = ", perhaps for want of memory" if code == -signal.SIGKILL else ""
        return f"was killed by signal {-code} ({signal.strsignal(-code)}){hint}"
    return f"exited with status {code} before it had finished"
