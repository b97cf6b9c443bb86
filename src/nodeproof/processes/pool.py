"""Run jobs in supervised child processes, each with its own process group, deadline and pipe."""

import contextlib
import fcntl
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
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import msgspec

import nodeproof
from nodeproof.processes import fork_server
from nodeproof.processes.fork_server import (
    MAX_PACKET,
    ChildExited,
    ChildStarted,
    ForkRequest,
    Returned,
    kill_group,
    remove_scratch,
)
from nodeproof.processes.jobs import Job, function_name, reply_type
from nodeproof.processes.memory_file import open_memory_file
from nodeproof.records.messages import Emit, Ending, JobEnded, Reply, decode, encode
from nodeproof.support.json_text import encode_json
from nodeproof.support.secrets import hide_in_text

_IMPORT_DEADLINE = 180.0  # torch on a cold network file system
_KILL_GRACE = 3.0  # a process that is stuck in the driver may never die
_LOG_TAIL = 16_000
_LOG_SHOWN = 4000  # less than is read, since half a secret is not recognised
_LOG_LIMIT = 16 << 20  # the log is held in memory
_MESSAGE_LIMIT = 256 << 20
_PIPE_BYTES = 1 << 20  # the most that a pipe holds


@dataclass(kw_only=True, eq=False)
class Child:
    job: Job[Any, Any]
    pid: int | None = None
    started: float = field(default_factory=time.monotonic)
    ended: JobEnded | None = None  # set once the process is gone, or given up for lost
    _on_message: Emit[Any]
    _pipe: int = -1
    _output: int = -1
    _scratch: str | None = None
    _unread: bytearray = field(default_factory=bytearray)  # the start of a line
    _returned: bool = False
    _bad_message: str = ""  # what was wrong with it
    _killed_as: Ending | None = None
    _killed_at: float = 0.0


@dataclass
class _ServerHandle:
    process: subprocess.Popen[bytes]
    channel: socket.socket
    children: dict[int, Child] = field(default_factory=dict)  # by the job's number


class Pool:
    """Two fork servers, one with torch and one without, so that light jobs need not wait for torch's import."""

    def __init__(self, light_modules: Sequence[str] = (), torch_modules: Sequence[str] = ()) -> None:
        """Each server imports its modules once, for all of its jobs."""
        self._preloads = {False: light_modules, True: torch_modules}
        self._selector = selectors.DefaultSelector()
        self._servers: dict[bool, _ServerHandle] = {}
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
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", fork_server.__name__, str(theirs.fileno()), *self._preloads[needs_torch]],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=_server_environment(needs_torch),
                start_new_session=True,  # Ctrl-C is for the supervisor alone
            )
        server = self._servers[needs_torch] = _ServerHandle(process, ours)
        self._selector.register(ours, selectors.EVENT_READ, server)

    def start(self, job: Job[Any, Reply], on_message: Emit[Reply]) -> Child:
        """`on_message` is called from `poll`."""
        child = Child(job=job, _on_message=on_message)
        if job.needs_torch in self._hung:
            child.ended = JobEnded("timed-out", began=False)
            return child
        self.warm_up(job.needs_torch)
        server = self._servers[job.needs_torch]
        number = next(self._numbers)
        server.children[number] = child
        child._pipe, writer = os.pipe()
        child._output = open_memory_file()
        fcntl.fcntl(child._output, fcntl.F_SETFL, os.O_APPEND)  # so that it can be trimmed under the writer
        child._scratch = _scratch_name() if job.own_scratch else None
        os.set_blocking(child._pipe, False)
        self._selector.register(child._pipe, selectors.EVENT_READ, child)
        request = ForkRequest(number, function_name(job.function), job.environment, child._scratch)
        with os.fdopen(open_memory_file(), "wb") as argument, contextlib.suppress(ConnectionError):
            argument.write(encode_json(job.argument))
            argument.flush()
            socket.send_fds(server.channel, [encode(request)], [argument.fileno(), writer, child._output])
        os.close(writer)
        return child

    def poll(self, timeout: float = 0.05) -> None:
        """Deliver messages, enforce deadlines, and set `ended` on children that are gone."""
        for key, _ in self._selector.select(timeout):
            if isinstance(key.data, Child):
                self._read_messages(key.data)
            else:
                self._read_server(key.data)
        for server in list(self._servers.values()):
            self._enforce_deadlines(server)

    def wait(self, children: Sequence[Child], cancelled: Callable[[], bool] = lambda: False) -> None:
        while any(child.ended is None for child in children) and not cancelled():
            self.poll()

    def stop(self, child: Child) -> JobEnded:
        """Kill it unless it has ended, and wait until it has."""
        self._kill(child, "stopped")
        while child.ended is None:
            self.poll()
        return child.ended

    def run(self, job: Job[Any, Reply], on_message: Emit[Reply], cancelled: Callable[[], bool]) -> JobEnded:
        """One job, to its end or until `cancelled`."""
        child = self.start(job, on_message)
        self.wait([child], cancelled)
        return self.stop(child)

    def _kill(self, child: Child, ending: Ending) -> None:
        if child.ended is None and child._killed_as is None:
            child._killed_as = ending
            child._killed_at = time.monotonic()
            if child.pid is not None:
                kill_group(child.pid)

    def _enforce_deadlines(self, server: _ServerHandle) -> None:
        now = time.monotonic()
        for number, child in list(server.children.items()):
            _trim_log(child._output)
            age = now - child.started
            if child._killed_as and now - child._killed_at > _KILL_GRACE:
                self._end(server.children.pop(number), None)
            elif child.pid is None and age > _IMPORT_DEADLINE:
                self._hung.add(child.job.needs_torch)
                self._end_server(server, "timed-out")
                return
            elif child.pid is not None and child.job.deadline and age > child.job.deadline:
                self._kill(child, "timed-out")

    def _read_messages(self, child: Child) -> None:
        """What the pipe holds now and no more, so that a child which never stops talking still meets its deadline."""
        if child.ended is not None or child._pipe not in self._selector.get_map():
            return
        try:
            data = os.read(child._pipe, _PIPE_BYTES)
        except BlockingIOError:
            return
        if not data:
            self._selector.unregister(child._pipe)
        child._unread += data
        if b"\n" in data:
            *lines, child._unread = child._unread.split(b"\n")
            for line in lines:
                self._deliver(child, bytes(line))
        elif len(child._unread) > _MESSAGE_LIMIT:
            child._unread.clear()
            self._reject(child, "it is too long")

    def _reject(self, child: Child, reason: str) -> None:
        child._bad_message = child._bad_message or reason
        self._kill(child, "crashed")

    def _deliver(self, child: Child, line: bytes) -> None:
        try:
            message = decode(line, reply_type(child.job.function) | Returned)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            self._reject(child, str(error))
            return
        if isinstance(message, Returned):
            child._returned = True
        else:
            child._on_message(message)

    def _read_server(self, server: _ServerHandle) -> None:
        try:
            packet = server.channel.recv(MAX_PACKET)
        except ConnectionError:
            packet = b""
        if not packet:
            self._end_server(server, "crashed")
            return
        notice: ChildStarted | ChildExited = decode(packet, ChildStarted | ChildExited)
        child = server.children.get(notice.job)
        if isinstance(notice, ChildExited):
            if child is not None:
                del server.children[notice.job]
                self._end(child, notice.exit_code)
        elif child is None or child._killed_as:  # stopped before it had started
            kill_group(notice.pid)
        else:
            child.pid = notice.pid
            child.started = time.monotonic()

    def _end(self, child: Child, exit_code: int | None) -> None:
        child._killed_as = child._killed_as or "crashed"  # it may be reaped by now, so its id must not be signalled
        self._read_messages(child)
        if child._pipe in self._selector.get_map():
            self._selector.unregister(child._pipe)
        log = hide_in_text(_log_tail(child._output).decode(errors="replace"))[-_LOG_SHOWN:].strip()
        os.close(child._pipe)
        os.close(child._output)
        remove_scratch(child._scratch)  # in case the server did not live to do it
        ending, reason = _ending_of(child, exit_code)
        child.ended = JobEnded(ending, began=child.pid is not None, reason=reason, log=log)

    def _end_server(self, server: _ServerHandle, ending: Ending) -> None:
        self._servers = {key: other for key, other in self._servers.items() if other is not server}
        self._selector.unregister(server.channel)
        server.channel.close()
        for child in server.children.values():
            self._kill(child, ending)
        # A server with children reaps them and exits by itself. One without may still be importing.
        has_forked = any(child.pid for child in server.children.values())
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.process.wait(_KILL_GRACE if has_forked else 0)
        server.process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.process.wait(_KILL_GRACE)
        for child in server.children.values():
            self._end(child, server.process.returncode)
        server.children.clear()


def _log_tail(log: int) -> bytes:
    return os.pread(log, _LOG_TAIL, max(0, os.fstat(log).st_size - _LOG_TAIL))


def _trim_log(log: int) -> None:
    if os.fstat(log).st_size > _LOG_LIMIT:
        tail = _log_tail(log)
        os.ftruncate(log, 0)
        os.write(log, tail)


def _server_environment(needs_torch: bool) -> dict[str, str]:
    # The package may run from a source tree or a shipped archive, with nothing installed.
    paths = [str(Path(nodeproof.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths)), "OPENBLAS_NUM_THREADS": "1"}
    if needs_torch and os.uname().machine != "x86_64":  # there, torch's own products go through OpenBLAS
        del environment["OPENBLAS_NUM_THREADS"]
    return environment


def _scratch_name() -> str | None:
    try:
        return f"{tempfile.gettempdir()}/nodeproof-{secrets.token_hex(4)}"
    except FileNotFoundError:  # no folder can be written
        return None


def _ending_of(child: Child, exit_code: int | None) -> tuple[Ending, str]:
    if child._bad_message:
        return "crashed", f"sent a message that was not understood ({child._bad_message})"
    if child._returned:
        return "finished", ""
    if child._killed_as in ("timed-out", "stopped"):
        return child._killed_as, ""
    return "crashed", describe_exit(exit_code)


def describe_exit(code: int | None) -> str:
    """How a process ended too early. It continues a sentence that begins with its name."""
    if code is not None and code < 0:
        hint = ", perhaps for want of memory" if code == -signal.SIGKILL else ""
        return f"was killed by signal {-code} ({signal.strsignal(-code)}){hint}"
    return f"exited with status {code} before it had finished"
