"""Run the real command line in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
COMMAND = [sys.executable, "-m", "nodeproof"]


def environment(**changes):
    paths = [str(ROOT / "src"), os.environ.get("PYTHONPATH", "")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths)), **changes}


def nodeproof(*arguments, env=None, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, env=environment(**env or {}), capture_output=True, text=True, timeout=300, **options)


def first_on_path(folder):
    """Variables under which the modules in this folder are found before all others."""
    return {"PYTHONPATH": os.pathsep.join([str(folder), environment()["PYTHONPATH"]])}


def passing_check(folder):
    """Flags under which `check` and `fleet` pass on any machine."""
    quiet_log = FIXTURES / "node/kernel-log/05-quiet/kernel.log"
    config = folder / "passing.yaml"
    config.write_text(json.dumps({"checks": {"host.kernel-log": {"path": str(quiet_log)}}}))
    return ("--only", "host.kernel-log", "--config", config)
