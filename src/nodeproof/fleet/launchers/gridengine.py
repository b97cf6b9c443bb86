"""Nodes through Grid Engine: one task on each host of a parallel environment."""

import os
import re
import shlex
import shutil
import socket
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from nodeproof.errors import InputError
from nodeproof.fleet.hosts.parse import load_hosts
from nodeproof.fleet.launchers.base import Launcher, LocalProcess, Process, own_environment

# These describe this host, or the job's share of it. Grid Engine and the site set them for each task.
_OF_THIS_HOST = re.compile(
    r"\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|(SGE|QRSH|JOB|PE|SSH)_\w+|PE|QUEUE|NSLOTS|ARC"
    r"|HOST|HOSTNAME|TMP|TMPDIR|PWD|OLDPWD|XDG_RUNTIME_DIR|KRB5CCNAME|OMP_NUM_THREADS"
)
# qrsh -V would write our variables, secrets and all, into a spool file that other users can read. So they go through
# the command's input, one a line, up to an empty line.
_READ_VARIABLES = 'while IFS= read -r line && [ -n "$line" ]; do command export "$line"; done; exec "$@"'


class GridEngineLauncher(Launcher):
    def __init__(self) -> None:
        if not os.environ.get("PE_HOSTFILE"):
            raise InputError("PE_HOSTFILE is not set. Use --sge in a job that was submitted with `qsub -pe NAME SLOTS`")
        if shutil.which("qrsh") is None:
            raise InputError("qrsh is not on the PATH. Source Grid Engine's settings.sh in the job script")
        self.nodes = [host.name for host in load_hosts(Path(os.environ["PE_HOSTFILE"]))]
        self._own_node = _own_node(self.nodes)

    async def start(self, node: str, command: Sequence[str]) -> Process:
        environment = own_environment()
        # The job script may hold its own host's only slot, and qrsh would be refused another.
        if node == self._own_node:
            return await LocalProcess.start(command, environment)
        task = "exec " + shlex.join(["sh", "-c", _READ_VARIABLES, "sh", *command])
        process = await LocalProcess.start(["qrsh", "-inherit", node, task], environment)
        process.write(_lines_for_other_hosts(environment))
        return process


def _own_node(nodes: list[str]) -> str | None:
    """Hosts in two domains may share their first name. The job script runs on the first that is listed."""
    name = socket.gethostname()
    if name in nodes:
        return name
    return next((node for node in nodes if node.partition(".")[0] == name.partition(".")[0]), None)


def _lines_for_other_hosts(environment: Mapping[str, str]) -> bytes:
    lines = [
        f"{name}={value}\n"
        for name, value in environment.items()
        if name.isidentifier() and "\n" not in value and not _OF_THIS_HOST.fullmatch(name)
    ]
    return os.fsencode("".join(lines) + "\n")


def grid_engine_launcher() -> AbstractContextManager[Launcher]:
    return nullcontext(GridEngineLauncher())
