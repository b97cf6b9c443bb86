"""Nodes through Slurm: one job step on each node of an allocation."""

import contextlib
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence

from nodeproof.errors import InputError
from nodeproof.fleet.hosts.parse import parse_hosts
from nodeproof.fleet.launchers.base import Launcher, LocalProcess, Process, own_environment

# The other SLURM_ variables describe the whole job, and srun would take them as wishes for a step on one node.
_KEPT = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
# The allocation lasts until our end of the pipe closes, so it cannot outlive us however we end.
_HOLD = 'echo "$SLURM_JOB_ID $SLURM_JOB_NODELIST"; exec cat'


class SlurmLauncher(Launcher):
    def __init__(self, job: str, node_list: str) -> None:
        self.job = job
        self.nodes = [host.name for host in parse_hosts(node_list)]

    async def start(self, node: str, command: Sequence[str]) -> Process:
        step = [f"--jobid={self.job}", f"--nodelist={node}", "--nodes=1", "--ntasks=1", "--job-name=nodeproof"]
        whole_node = ["--overlap", "--whole", "--cpu-bind=none", "--mpi=none", "--export=ALL", "--quiet"]
        return await LocalProcess.start(["srun", *step, *whole_node, *command], _environment())


def slurm_launcher(salloc_arguments: str | None = None) -> contextlib.AbstractContextManager[Launcher]:
    """The allocation that we are in, or a new one if there are arguments for salloc."""
    try:
        request = shlex.split(salloc_arguments or "")
    except ValueError as error:
        raise InputError(f"--slurm-args cannot be split into words: {str(error).lower()}") from error
    _require("srun")
    if request:
        return _new_allocation(request)
    job = os.environ.get("SLURM_JOB_ID")
    node_list = os.environ.get("SLURM_JOB_NODELIST")
    if not job or not node_list:
        raise InputError('this is no Slurm job. Ask for one, as in --slurm-args "--nodes 4 --gpus-per-node 8"')
    return contextlib.nullcontext(SlurmLauncher(job, node_list))


def _require(program: str) -> None:
    if shutil.which(program) is None:
        raise InputError(f"{program} is not on the PATH. Run this where Slurm's commands are")


@contextlib.contextmanager
def _new_allocation(request: list[str]) -> Iterator[Launcher]:
    _require("salloc")
    command = ["salloc", "--job-name=nodeproof", "--exclusive", "--no-kill", *request, "sh", "-c", _HOLD]
    # Its error output stays ours: that is where Slurm says why a job waits or is refused.
    salloc = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=_environment(),
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    )
    granted: list[str] = []
    try:
        assert salloc.stdout
        granted = salloc.stdout.readline().split()
        if len(granted) != 2:
            raise InputError("salloc granted no allocation")
        yield SlurmLauncher(*granted)
    finally:
        if not granted:
            salloc.terminate()  # which withdraws a job that is still waiting
        try:
            salloc.communicate(timeout=20)
        except subprocess.TimeoutExpired:
            salloc.kill()


def _environment() -> dict[str, str]:
    return {name: value for name, value in own_environment().items() if not name.startswith("SLURM_") or name in _KEPT}
