"""One `sb exec` that `sb run` starts on a node. A mode's prefix is shell text, so each is a command of its own."""

import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from string import Template

from nodeproof.superbench.benchmarks.context import GROUP_VARIABLE
from nodeproof.superbench.codes import Failure, ReturnCode
from nodeproof.superbench.config.environment import handover
from nodeproof.superbench.hiding import hidden
from nodeproof.superbench.local.results import rank_folders
from nodeproof.superbench.local.search_paths import search_paths
from nodeproof.superbench.remote.messages import LaunchRequest

CONFIG_FILE = "sb.config.yaml"
GROUP_FILE = "group.json"
# Every user of the node can read a command line, and a prefix may hold a secret.
_SCRIPT_VARIABLE = "NODEPROOF_SB_SCRIPT"
_RUN_SCRIPT = f'export -n {_SCRIPT_VARIABLE}; eval "${_SCRIPT_VARIABLE}"'
_NOT_FOUND = 127  # the shell's status for a program that is missing


class RankProcess:
    def __init__(self, request: LaunchRequest, shared_folder: Path, rank: int, count: int) -> None:
        """`shared_folder` holds the config and the group. `count` is the number of ranks on this node."""
        self.rank = rank
        self.folder = shared_folder / str(rank)
        self._request = request
        self._shared_folder = shared_folder
        self._count = count
        self.folder.mkdir()
        environment = self._environment()
        with (self.folder / "output").open("wb") as output:
            self.process = subprocess.Popen(
                ["bash", "-c", _RUN_SCRIPT],
                env=environment | handover(request.environment) | {_SCRIPT_VARIABLE: self._script(environment)},
                stdin=subprocess.PIPE,  # its lifeline
                stdout=output,
                stderr=output,
                process_group=0,
            )

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def cut_lifeline(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()

    def result_folders(self) -> dict[int, Path]:
        """Those that it has written, by our number for each rank: a prefix may set PROC_RANK itself."""
        found = rank_folders(self.folder / "benchmarks" / self._request.entry.name)
        return {number - min(found) + self.rank: path for number, path in found.items()}

    def why_no_result(self) -> Failure:
        status = self.process.returncode
        code = ReturnCode.PROGRAM_MISSING if status == _NOT_FOUND else ReturnCode.EXECUTION
        reason = f"its command ended with status {status} and no result"
        output = hidden((self.folder / "output").read_text(errors="replace"))
        last_line = output.strip().rpartition("\n")[2]
        return Failure(code, f"{reason}: {last_line[-400:]}" if last_line else reason)

    def _environment(self) -> dict[str, str]:
        mode = self._request.mode
        environment = os.environ | {name: str(value) for name, value in self._rank_variables().items()}
        for name, value in (self._request.env | mode.env).items():
            if value is not None:  # only the name: the node's own value goes through
                text = self._with_rank(str(value)) if name in mode.env else str(value)
                environment[name] = Template(text).safe_substitute(defaultdict(str, environment))
        return environment | search_paths(environment)  # for the prefix's programs

    def _rank_variables(self) -> dict[str, object]:
        group = self._request.group
        variables: dict[str, object] = {
            "SB_WORKSPACE": Path.cwd(),
            "NNODES": len(group.fleet),
            "NODE_RANK": list(group.fleet).index(group.hosts[group.node]),
            "MASTER_ADDR": next(iter(group.fleet)),
            "MASTER_PORT": 29500,
            "OMP_NUM_THREADS": 1,
            "PROC_RANK": self.rank,
            GROUP_VARIABLE: self._shared_folder / GROUP_FILE,
        }
        if self._request.mode.name != "local":
            variables["LOCAL_RANK"] = self.rank
            variables["RANK"] = group.node * self._count + self.rank
            variables["WORLD_SIZE"] = len(group.hosts) * self._count
        return variables

    def _script(self, environment: dict[str, str]) -> str:
        request = self._request
        is_local = request.mode.name == "local"
        words = [sys.executable, "-P", "-m", "nodeproof", "sb", "exec", "--only-show-errors"]
        words += ["--output-dir", str(self.folder), "-c", str(self._shared_folder / CONFIG_FILE)]
        words += ["-C", f"superbench.enable={json.dumps(request.entry.name, ensure_ascii=False)}"]
        if request.raw_writes:
            words.append("--allow-raw-writes")
        if environment.get("SB_ENABLE_NSYS") == "1" and (self.rank == 0 or not is_local):
            trace = Path(environment.get("SB_NSYS_TRACE_DIR", "."), f"{request.entry.name}_{self.rank}_traces")
            words = ["nsys", "profile", f"--output={trace}", "--force-overwrite=true", "--trace=cuda,nvtx", *words]
        prefix = self._with_rank(request.mode.prefix).strip() if is_local else ""
        return f"{prefix} {shlex.join(words)}"

    def _with_rank(self, text: str) -> str:
        """As str.format would, but leaving the shell's own braces alone."""
        fields = r"\{proc_(rank|num)(:\d{0,2}d?)?\}|\{\{|\}\}"
        return re.sub(fields, lambda found: found[0].format(proc_rank=self.rank, proc_num=self._count), text)
