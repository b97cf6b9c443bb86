"""The process on each node. It runs what the coordinator asks for, and stops when the coordinator is gone.

Run as `python -m nodeproof.fleet.agent.server SECONDS`, where SECONDS is how long the coordinator lets it be silent.
"""

import contextlib
import os
import queue
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import msgspec

from nodeproof import __version__
from nodeproof.errors import InputError
from nodeproof.fleet.agent import protocol
from nodeproof.fleet.agent.endpoint import describe_endpoint
from nodeproof.fleet.agent.protocol import CheckRequest, Done, EndpointRequest, JobRequest
from nodeproof.processes.pool import Job, Pool
from nodeproof.records.results import Result
from nodeproof.runner.supervisor import Observer, run_node
from nodeproof.support.files import temporary_folder

_Request = tuple[str, bytes, threading.Event]
_BEATS = 6  # within the timeout; more would burden a coordinator of thousands
_LEAST_LEASE = 120.0  # for which the work goes on without a word from the coordinator
_GRACE = 20.0  # for the work to end once it is told to


class Agent:
    def __init__(self, timeout: float) -> None:
        self._timeout, self._heard = timeout, time.monotonic()
        self._output = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # whatever a library prints stays out of the records
        self._sending = threading.Lock()
        self._requests: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        self._cancel, self._leaving = threading.Event(), False

    def serve(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: self._leave())
        # A login script may have left a line unfinished.
        self.send(f"\n{protocol.HELLO}", __version__)
        for task in (self._listen, self._beat, self._watch):
            threading.Thread(target=task, daemon=True).start()
        with Pool() as pool:
            while (request := self._requests.get()) is not None and not self._leaving:
                try:
                    done = self._carry_out(pool, *request)
                except InputError as error:
                    done = Done(error=str(error))
                except Exception as error:
                    traceback.print_exc()
                    done = Done(error=f"{type(error).__name__}: {error}")
                if not self._leaving:  # work that a signal cut short is not done
                    self.send("done", done)

    def send(self, kind: str, content: object = None) -> None:
        try:
            with self._sending:
                self._output.write(protocol.message(kind, content))
                self._output.flush()
        except OSError:
            self._leave()

    def _leave(self) -> None:
        self._leaving = True
        self._cancel.set()
        self._requests.put(None)

    def _listen(self) -> None:
        with contextlib.suppress(OSError):
            for kind, content in map(protocol.split, sys.stdin.buffer):
                self._heard = time.monotonic()
                if kind == "stop":
                    self._cancel.set()
                elif kind != "alive":
                    self._cancel = threading.Event()
                    self._requests.put((kind, content, self._cancel))
        self._leave()

    def _beat(self) -> None:
        while True:
            time.sleep(self._timeout / _BEATS)
            self.send("alive")

    def _watch(self) -> None:
        """A cut cable closes no connection, and a soak must not outlast the user who could stop it."""
        while not self._leaving and time.monotonic() - self._heard < max(_LEAST_LEASE, 2 * self._timeout):
            time.sleep(1)
        self._leave()
        time.sleep(_GRACE)
        os._exit(1)  # the fork servers notice, and end their children

    def _carry_out(self, pool: Pool, kind: str, content: bytes, cancel: threading.Event) -> Done:
        if kind == "job":
            return self._job(pool, msgspec.json.decode(content, type=JobRequest), cancel)
        if kind == "check":
            self._check(msgspec.json.decode(content, type=CheckRequest), cancel)
        elif kind == "endpoint":
            self.send("endpoint", describe_endpoint(pool, msgspec.json.decode(content, type=EndpointRequest)))
        else:
            raise InputError(f"unknown request {kind!r}")
        return Done()

    def _check(self, request: CheckRequest, cancel: threading.Event) -> None:
        def finished(result: Result) -> None:
            for path in (Path(finding.evidence) for finding in result.observed if finding.evidence):
                self.send("evidence", (path.name, msgspec.Raw(path.read_bytes().strip())))
            self.send("result", result)

        observer = Observer(
            planned=lambda run: self.send("planned", run),
            progress=lambda result, step: self.send("step", result.name),
            finished=finished,
        )
        with temporary_folder() as folder:  # for evidence, without which the node still gets its verdict
            run = run_node(request.options, folder, observer=observer, cancel=cancel, node=request.node)
        encoded = msgspec.json.encode(run)
        for start in range(0, len(encoded), protocol.PIECE):
            self.send("piece", encoded[start : start + protocol.PIECE])

    def _job(self, pool: Pool, request: JobRequest, cancel: threading.Event) -> Done:
        child = pool.start(Job(**vars(request), on_message=self.send, own_scratch=True))
        pool.wait([child], cancel.is_set)
        pool.stop(child)
        pool.wait([child])
        if child.ending == "timed-out":
            return Done(error=f"it did not finish within {request.deadline:g} s", timed_out=True)
        if child.ending == "crashed":
            return Done(error=child.log.splitlines()[-1] if child.log else f"its process {child.reason}")
        return Done()


if __name__ == "__main__":
    Agent(float(sys.argv[1])).serve()
    os._exit(0)  # a thread is still reading standard input
