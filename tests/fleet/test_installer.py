"""What `--install` puts on a node, and where."""

import base64
import os
import subprocess
import sys
import zipfile

import pytest

from nodeproof.fleet.agent import installer
from nodeproof.fleet.agent.install import _payload
from nodeproof.fleet.agent.installer import install_suitable_torch


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gpus", "has_torch", "index_status", "pins"),
    [
        ("470.57.02, 7.5", False, 0, ["torch==2.7.1+cu118"]),
        ("470.57.02, 7.5", False, 1, ["torch==2.7.1+cu118"]),
        ("470.57.02, 7.5", True, 0, []),
        ("580.95.05, 9.0", False, 0, []),
    ],
)
def test_only_a_node_without_torch_gets_a_build_for_its_driver(
    gpus, has_torch, index_status, pins, tmp_path, monkeypatch
):
    (log := tmp_path / "log").touch()
    python = f"""[ "$1" != -c ] || exec echo {has_torch}; [ "$2" = pip ] || exec {sys.executable} "$@"
        echo "$@" >> {log}; [[ "$*" != *index-url* ]] || exit {index_status}"""
    for name, body in {"python": python, "nvidia-smi": f"echo '{gpus}'"}.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    install_suitable_torch(tmp_path / "python", base64.b64decode(_payload().splitlines()[1]))
    assert [word for word in log.read_text().split() if word.startswith("torch")] == pins


def run_installer(home, *requirements, **variables):
    command = [sys.executable, "-P", installer.__file__, "environment", *requirements]
    environment = {"HOME": str(home), "PATH": "", "PIP_NO_INDEX": "1", **variables}
    return subprocess.run(command, input=_payload().splitlines()[1], env=environment, capture_output=True)


@pytest.mark.slow
def test_an_environment_that_we_did_not_make_is_left_alone(tmp_path):
    (python := tmp_path / "train/bin/python").parent.mkdir(parents=True)
    python.write_text("the user's")
    (tmp_path / "environment").symlink_to("train")
    assert run_installer(tmp_path).returncode == 1
    assert (sorted((tmp_path / "train").rglob("*")), python.read_text()) == ([python.parent, python], "the user's")


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["target", "prefix"])
def test_pips_settings_cannot_send_packages_elsewhere(tmp_path, setting):
    with zipfile.ZipFile(wheel := tmp_path / "tiny-1-py3-none-any.whl", "w") as packed:
        packed.writestr("tiny.py", "")
        packed.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        packed.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        packed.writestr("tiny-1.dist-info/RECORD", "")
    (config := tmp_path / "pip.conf").write_text(f"[install]\n{setting} = {tmp_path}/train\n")
    ended = run_installer(tmp_path, str(wheel), PIP_CONFIG_FILE=str(config))
    assert [path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("tiny.py")] == ["environment"], ended.stderr
