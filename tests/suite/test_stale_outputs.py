"""A product that works once and then does nothing must not pass on what it left behind."""

import json
import os

import pytest
from helpers.commandline import environment, nodeproof

# In the fork server: a function of torch's does its work once for an output with this many elements, and never again.
LAZY = """
import sys
if "nodeproof.processes.fork_server" in sys.orig_argv and "torch" in sys.orig_argv:
    import torch

    def lazy(*inputs, out=None, honest=torch.{function}, kept=[]):
        right = honest(*inputs)
        if right.numel() == {elements} and kept:
            return kept[0] if out is None else out
        kept += [right] * (right.numel() == {elements})
        return right if out is None else out.copy_(right)

    torch.{function} = lazy
"""
LAYERS = {"batch_size": 4, "input_size": 8, "hidden_size": 12, "layers": 2, "warm_up": 1, "steps": 2}


def codes(folder, check, settings, env=None):
    (config := folder / "c.json").write_text(json.dumps({"checks": {check: settings}}))
    done = nodeproof("check", "--only", check, "--config", config, "--out", folder, "--json", env=env)
    return [finding["code"] for finding in json.loads(done.stdout)["findings"]]


@pytest.mark.parametrize(
    ("check", "settings", "function", "elements"),
    [
        ("net.collectives", {"operations": ["sharded_matmul"], "matrix": 16, "seconds": 0.01}, "mm", 8 * 16),
        ("net.layers", LAYERS | {"communication": "all_gather"}, "mm", 4 * 12),
        ("net.layers", LAYERS | {"computation": "mlp", "precision": "float16"}, "addmm", 4 * 12),
        ("net.overlap", {"kernels": ["matmul"], "rows": 4, "columns": 12, "ratio": 1, "steps": 2}, "mm", 4 * 12),
    ],
)
@pytest.mark.slow
def test_a_stale_value_on_the_way_is_not_taken_for_a_right_one(tmp_path, check, settings, function, elements):
    (tmp_path / "sitecustomize.py").write_text(LAZY.format(function=function, elements=elements))
    paths = {"PYTHONPATH": os.pathsep.join([str(tmp_path), environment()["PYTHONPATH"]])}
    assert codes(tmp_path, check, settings, paths) == ["collective-corrupted"]


@pytest.mark.slow
def test_honest_layers_pass_with_every_value_on_the_way(tmp_path):
    settings = LAYERS | {"computation": "mlp", "communication": "all_to_all", "precision": "float16"}
    assert codes(tmp_path, "net.layers", settings) == []


@pytest.mark.gpu
@pytest.mark.parametrize("communication", ["all_reduce", "all_gather"])
def test_a_captured_graph_writes_every_value_on_the_way(tmp_path, communication):
    settings = {"computation": "mlp", "communication": communication, "precision": "float16", "graph": True}
    (config := tmp_path / "c.json").write_text(json.dumps({"checks": {"net.layers": settings}}))
    done = nodeproof("check", "--only", "net.layers", "--config", config, "--out", tmp_path, "--json")
    (result,) = json.loads(done.stdout)["checks"]
    assert (result["status"], result["facts"]["backend"]) == ("passed", "nccl")
    assert [each["verified"] for each in result["measurements"]] == [True]
