"""The Ray actor that stands for a command on its node. It needs only the standard library."""

import asyncio
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from nodeproof.fleet.launchers.base import LocalProcess, own_environment

_BATCH = 1 << 15


class Relay:
    """When Ray ends the actor, the command's input ends, and that is its order to stop."""

    async def start(self, command: Sequence[str]) -> None:
        environment = own_environment()  # which holds the folder that Ray shipped our code to
        environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment.get('PATH', os.defpath)}"
        environment.pop("OMP_NUM_THREADS", None)  # Ray's share for this actor, where we test the whole node
        self._process = await LocalProcess.start(command, environment)
        self._lines: asyncio.Queue[bytes] = asyncio.Queue()
        self._reading = asyncio.create_task(self._read())

    async def read_lines(self) -> list[bytes]:
        lines = [await self._lines.get()]
        while not self._lines.empty() and sum(map(len, lines)) < _BATCH:
            lines.append(self._lines.get_nowait())
        return lines

    async def write(self, data: bytes) -> None:
        self._process.write(data)

    async def close(self, timeout: float) -> str:
        return await self._process.close(timeout)

    async def _read(self) -> None:
        while line := await self._process.read_line():
            self._lines.put_nowait(line)
        self._lines.put_nowait(b"")
