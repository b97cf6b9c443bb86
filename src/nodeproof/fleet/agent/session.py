"""The coordinator's side of one agent."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import Literal

import msgspec

from nodeproof import __version__
from nodeproof.fleet.agent import protocol
from nodeproof.fleet.agent.protocol import Done, JobRequest
from nodeproof.fleet.launchers.base import Process

Loss = Literal["node-unreachable", "node-not-installed", "node-hung", "node-lost", "node-error"]
OnMessage = Callable[[str, bytes], None]

MISSING = "nodeproof-missing"  # what the command that looks for the agent says if it finds none
IMPORT_SECONDS = 240.0  # beyond a deadline, for the survey and for torch to load from a cold file system
_LEAVE_SECONDS = 8.0


class NodeLost(Exception):
    """The node can do no more in this run. The message continues a sentence that begins with its name."""

    def __init__(self, node: str, code: Loss, message: str) -> None:
        super().__init__(message)
        self.node, self.code = node, code


class Session:
    def __init__(self, node: str, process: Process, timeout: float) -> None:
        """`timeout` is how long the node may be silent. Call `greet` next, and `close` in the end."""
        self.node, self._process, self._timeout = node, process, timeout
        self.lost: NodeLost | None = None
        self._on_message: OnMessage = lambda kind, content: None
        self._done: asyncio.Future[Done] | None = None
        self._reading: asyncio.Task[None] | None = None
        self._closing: asyncio.Task[str] | None = None
        self._progress_due = self._patience = 0.0

    async def greet(self) -> None:
        missing = False
        try:
            async with asyncio.timeout(self._timeout):
                while line := await self._process.read_line():
                    if line.startswith(protocol.HELLO.encode()):
                        self._reading = asyncio.create_task(self._read())
                        return
                    missing |= line.rstrip().endswith(MISSING.encode())
        except TimeoutError:
            said = last_words(await self.close(0))
            message = f"did not answer within {self._timeout:g} s" + (f": {said}" if said else "")
            raise NodeLost(self.node, "node-unreachable", message) from None
        errors = await self.close(2)
        if missing:
            found = "; ".join(dict.fromkeys(line for line in errors.splitlines() if line.startswith("found ")))
            message = f"has no nodeproof {__version__}: {found or 'found no Python'}"
            raise NodeLost(self.node, "node-not-installed", message)
        if "Traceback" in errors:
            raise NodeLost(self.node, "node-not-installed", f"cannot start nodeproof: {errors.splitlines()[-1]}")
        raise NodeLost(
            self.node, "node-unreachable", f"could not be reached: {last_words(errors) or 'no reason given'}"
        )

    async def ask(self, kind: str, content: object, on_message: OnMessage, patience: float) -> Done:
        """Send a request and wait for its end. An agent that lives but sends nothing for `patience` seconds is hung."""
        if self.lost:
            raise self.lost
        loop = asyncio.get_running_loop()
        self._on_message, self._done = on_message, loop.create_future()
        self._patience, self._progress_due = patience, loop.time() + patience
        self._process.write(protocol.message(kind, content))
        return await self._done

    async def job(self, request: JobRequest, on_message: OnMessage) -> Done:
        """Run a function in a fresh process on the node. `on_message` gets what it emits, as JSON."""
        return await self.ask("job", request, on_message, request.deadline + IMPORT_SECONDS)

    def stop(self) -> None:
        """Cut the present request short."""
        self._process.write(protocol.message("stop"))

    async def close(self, patience: float = _LEAVE_SECONDS) -> str:
        self._closing = self._closing or asyncio.create_task(self._process.close(patience))
        errors = await asyncio.shield(self._closing)
        if self._reading and self._reading is not asyncio.current_task():
            self._reading.cancel()
        return errors

    async def _read(self) -> None:
        """Messages are handled as they are read, never queued, so that memory does not grow with the fleet."""
        failure: Exception
        try:
            failure = self.lost = await self._read_until_lost()
        except msgspec.DecodeError as error:
            failure = self.lost = NodeLost(self.node, "node-error", f"sent a damaged record: {error}")
        except Exception as error:  # the handler's own, such as a full disk, belongs to whoever asked
            failure = error
        if self._done and not self._done.done():
            self._done.set_exception(failure)

    async def _read_until_lost(self) -> NodeLost:
        loop = asyncio.get_running_loop()
        while True:
            try:
                async with asyncio.timeout(self._timeout):
                    line = await self._process.read_line()
            except TimeoutError:
                return NodeLost(self.node, "node-hung", f"fell silent for {self._timeout:g} s")
            if not line.endswith(b"\n"):
                said = last_words(await self.close(2))
                return NodeLost(self.node, "node-lost", "was lost in mid-run" + (f": {said}" if said else ""))
            kind, content = protocol.split(line)
            waiting = self._done if self._done and not self._done.done() else None
            if kind == "alive":
                if not self._closing:
                    self._process.write(line)
                if waiting and loop.time() > self._progress_due:
                    return NodeLost(self.node, "node-hung", f"answers, but made no progress for {self._patience:g} s")
            elif waiting and kind == "done":
                waiting.set_result(msgspec.json.decode(content, type=Done))
            elif waiting:
                self._progress_due = loop.time() + self._patience
                self._on_message(kind, content)


def last_words(errors: str) -> str:
    """The end of a command's error output, on one line."""
    lines = [line.strip().rstrip(".") for line in errors.splitlines() if line.strip() and not line.startswith("found ")]
    return "; ".join(lines[-2:])[-400:]


async def run_together(
    sessions: Sequence[Session],
    request: Callable[[int, int], JobRequest],
    on_message: Callable[[str, str, bytes], None],
) -> None:
    """Run one job on each node: the first, and the rest once that has emitted "listening" with its port.

    `request` takes a position and the port, and `on_message` a node, a kind and its content. A job that hangs counts
    as having emitted "failed", and one that crashes as "unable". Trouble on one node stops the jobs on all.
    """
    port: asyncio.Future[int | None] = asyncio.get_running_loop().create_future()
    troubled = False

    def stop_all() -> None:
        nonlocal troubled
        troubled = True
        if not port.done():
            port.set_result(None)
        for session in sessions:
            session.stop()

    async def take_part(position: int, session: Session) -> None:
        def receive(kind: str, content: bytes) -> None:
            if kind == "listening" and not port.done():
                port.set_result(int(content))
            on_message(session.node, kind, content)
            if kind in ("failed", "corrupted", "unable"):
                stop_all()

        if (number := await port if position else 0) is None or troubled:
            return
        try:
            done = await session.job(request(position, number), receive)
        except Exception:
            stop_all()
            raise
        if done.error:
            receive("failed" if done.timed_out else "unable", msgspec.json.encode(done.error))
        with contextlib.suppress(asyncio.InvalidStateError):
            port.set_result(None)

    parts = [take_part(position, session) for position, session in enumerate(sessions)]
    for outcome in await asyncio.gather(*parts, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
