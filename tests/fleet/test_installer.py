"""The torch that a bare node gets. pip and nvidia-smi are stand-ins."""

import base64
import os
import sys

import pytest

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
