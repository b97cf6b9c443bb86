"""The fork server. It imports the heavy modules once, without touching CUDA, and forks a child for each job.

Run as `python -m nodeproof.processes.fork_server SOCKET_FD [MODULE...]`. A request is one packet with three
descriptors: the job's argument, the pipe for its messages, and the file for whatever it prints. When the socket closes,
every child is killed and its temporary files are removed, so neither outlives the supervisor however that ends.
"""

import contextlib
import ctypes
import faulthandler
import gc
import os
import pkgutil
import select
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import msgspec

MAX_PACKET = 1 << 16
_PR_SET_PDEATHSIG = 1


@dataclass
class Request:
    job: int
    function: str  # "module:name" of a function(argument: bytes, emit)
    environment: dict[str, str]
    scratch: str | None  # a folder to make for the job's temporary files


@dataclass
class Notice:
    job: int
    pid: int | None = None  # the job has started
    exit_code: int | None = None  # it has ended; negative for a signal


def serve(channel: socket.socket) -> None:
    jobs: dict[int, Request] = {}  # by process id
    wakeups, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    try:
        while True:
            ready, _, _ = select.select([channel, wakeups], [], [])
            if wakeups in ready:
                wakeups.recv(4096)
            if channel in ready:
                packet, descriptors, _, _ = socket.recv_fds(channel, MAX_PACKET, 3)
                if not packet:
                    return
                request = msgspec.json.decode(packet, type=Request)
                if (pid := os.fork()) == 0:
                    _become_child(request, descriptors, [channel, wakeups, wake])
                with contextlib.suppress(OSError):  # both sides set the group, so it exists whichever runs first
                    os.setpgid(pid, pid)
                jobs[pid] = request
                for descriptor in descriptors:
                    os.close(descriptor)
                channel.send(msgspec.json.encode(Notice(request.job, pid=pid)))
            while jobs and (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
                kill_group(ended.si_pid)  # whatever it left running; until it is reaped, its id cannot be reused
                code = os.waitstatus_to_exitcode(os.waitpid(ended.si_pid, 0)[1])
                if ended.si_pid in jobs:
                    request = jobs.pop(ended.si_pid)
                    remove_scratch(request.scratch)
                    channel.send(msgspec.json.encode(Notice(request.job, exit_code=code)))
    except ConnectionError:
        return
    finally:
        for pid in jobs:
            kill_group(pid)
        for pid, request in jobs.items():
            os.waitpid(pid, 0)
            remove_scratch(request.scratch)


def kill_group(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def remove_scratch(folder: str | None) -> None:
    if folder is not None:
        shutil.rmtree(folder, ignore_errors=True)


def _become_child(request: Request, descriptors: list[int], inherited: list[socket.socket]) -> NoReturn:
    code = 1
    try:
        argument, messages, output = descriptors
        os.setpgid(0, 0)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for connection in inherited:
            connection.close()
        os.dup2(output, 1)
        os.dup2(output, 2)
        faulthandler.enable()
        os.environ.update(request.environment)
        if request.scratch is not None:
            with contextlib.suppress(OSError):  # most jobs need no file, so a full disk must not stop them here
                Path(request.scratch).mkdir(mode=0o700)
                tempfile.tempdir = request.scratch
        pipe = os.fdopen(messages, "wb")

        def emit(kind: str, content: Any) -> None:
            pipe.write(msgspec.json.encode([kind, content]) + b"\n")
            pipe.flush()

        pkgutil.resolve_name(request.function)(os.pread(argument, os.fstat(argument).st_size, 0), emit)
        emit("done", None)
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)  # the interpreter's own shutdown is slow with torch loaded, and can hang after a CUDA fault


def main() -> None:
    gc.disable()  # importing torch makes a million objects that live for good; collecting among them is wasted time
    for module in sys.argv[2:]:
        # A job that needs the module meets the same error, and reports it as its own.
        with contextlib.suppress(Exception):
            import_module(module)
    gc.freeze()
    gc.enable()
    serve(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)


if __name__ == "__main__":
    main()
