"""Run the real command line in a process of its own."""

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
