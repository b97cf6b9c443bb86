"""A product that works once and then does nothing must not pass on what it left behind."""

import json
import os

import pytest
from helpers.commandline import environment, nodeproof

# In the fork server. Only a rank's share of the rows, which is then gathered, stops being computed.
LAZY = """
import sys
if "nodeproof.processes.fork_server" in sys.orig_argv and "torch" in sys.orig_argv:
    import torch

    def lazy(left, right, out, honest=torch.mm, calls=[]):
        calls += [1] * (len(out) == 8)
        return out if len(out) == 8 and len(calls) > 1 else honest(left, right, out=out)

    torch.mm = lazy
"""


@pytest.mark.slow
def test_a_stale_shard_is_not_gathered_as_a_right_one(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(LAZY)
    settings = {"operations": ["sharded_matmul"], "matrix": 16, "seconds": 0.01}
    (config := tmp_path / "c.json").write_text(json.dumps({"checks": {"net.collectives": settings}}))
    paths = {"PYTHONPATH": os.pathsep.join([str(tmp_path), environment()["PYTHONPATH"]])}
    done = nodeproof("check", "--only", "net.collectives", "--config", config, "--out", tmp_path, "--json", env=paths)
    assert [finding["code"] for finding in json.loads(done.stdout)["findings"]] == ["collective-corrupted"]
