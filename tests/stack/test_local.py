"""The torch that a machine should install, and the script that installs it."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers.commandline import ROOT, environment
from helpers.stacks import INDEX, machine

from nodeproof.catalog.dotted import Dotted
from nodeproof.stack.local import torch_to_install


@pytest.mark.parametrize(
    ("machines", "pin"),
    [
        (["580.95.05 H100"], None),
        (["550.54.14 A100"], "torch==2.14.1+cu126"),
        (["580.95.05 V100"], "torch==2.14.1+cu126"),
        (["570.26 RTX 5090"], "torch==2.11.0+cu128"),
        (["570.26 RTX 5090", "570.26 V100"], "torch==2.10.0+cu128"),
        (["470.57.02 T4"], "torch==2.7.1+cu118"),
        (["418.67 V100"], None),
    ],
)
def test_the_torch_to_install(machines, pin):
    assert next(iter(torch_to_install(list(map(machine, machines)), Dotted("3.12"))), None) == pin


@pytest.mark.slow
@pytest.mark.parametrize(
    ("smi", "index_status", "expected"),
    [
        ("echo '470.57.02, 7.5'", 0, ["packaging", f"{INDEX}/cu118", "project"]),
        ("echo '470.57.02, 7.5'", 1, ["packaging", f"{INDEX}/cu118", "project"]),
        ("[[ $1 = *name ]] && echo '470.57.02, Tesla T4'", 0, ["packaging", f"{INDEX}/cu118", "project"]),
        ("echo '580.95.05, 9.0'", 0, ["packaging", "project"]),
        ("echo 'NVIDIA-SMI has failed'; exit 9", 0, ["packaging", "project"]),
    ],
)
def test_setup_installs_a_suitable_torch_first(smi, index_status, expected, tmp_path):
    """pip and nvidia-smi are stand-ins: one records the last word of each request, the other prints a line."""
    root, log = tmp_path / "project", tmp_path / "log"
    shutil.copytree(ROOT / "scripts", root / "scripts")
    (root / "src").symlink_to(ROOT / "src")
    (root / "pyproject.toml").write_text("")
    python = f"""[ "$2" != compileall ] || exit 0; [ "$2" = pip ] || exec {sys.executable} "$@"
        echo "${{@: -1}}" | tee -a {log}; [[ "$*" != *index-url* ]] || exit {index_status}"""
    (root / ".venv" / "bin").mkdir(parents=True)
    for name, body in {"python": python, "pip": "", "nvidia-smi": smi}.items():
        (root / ".venv" / "bin" / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (root / ".venv" / "bin" / name).chmod(0o755)
    variables = environment(PATH=f"{root / '.venv' / 'bin'}{os.pathsep}{os.environ['PATH']}")
    for _ in range(2):  # the second time it is up to date
        done = subprocess.run([root / "scripts" / "setup"], env=variables, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, "")
    assert log.read_text().replace(str(root), "project").split() == expected


@pytest.mark.slow
def test_it_needs_only_the_packages_that_setup_installs_first():
    script = "import sys; before = set(sys.modules); import nodeproof.stack.local; print(*set(sys.modules) - before)"
    modules = subprocess.check_output([sys.executable, "-c", script], env=environment(), text=True).split()
    packages = {name.partition(".")[0] for name in modules if not name.startswith("_")} - sys.stdlib_module_names
    assert packages - {"typing_extensions"} == {"nodeproof", "msgspec", "packaging"}  # msgspec does without that one
