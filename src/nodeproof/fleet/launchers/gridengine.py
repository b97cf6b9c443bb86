"""Nodes through Grid Engine: one task on each host of a parallel environment."""

import os
import shlex
import shutil
import socket
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from nodeproof.errors import InputError
from nodeproof.fleet.hosts.parse import load_hosts
from nodeproof.fleet.launchers.base import Launcher, LocalProcess, Process, own_environment


class GridEngineLauncher(Launcher):
    def __init__(self) -> None:
        if not os.environ.get("PE_HOSTFILE"):
            raise InputError("PE_HOSTFILE is not set. Use --sge in a job that was submitted with `qsub -pe NAME SLOTS`")
        if shutil.which("qrsh") is None:
            raise InputError("qrsh is not on the PATH. Source Grid Engine's settings.sh in the job script")
        self.nodes = [host.name for host in load_hosts(Path(os.environ["PE_HOSTFILE"]))]

    async def start(self, node: str, command: Sequence[str]) -> Process:
        # The job script may hold its own host's only slot, and qrsh would be refused another.
        if node.partition(".")[0] != socket.gethostname().partition(".")[0]:
            command = ["qrsh", "-inherit", "-V", node, "exec " + shlex.join(command)]
        return await LocalProcess.start(command, own_environment())


def grid_engine_launcher() -> AbstractContextManager[Launcher]:
    return nullcontext(GridEngineLauncher())
