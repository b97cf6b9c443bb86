"""One node's SuperBench results, which have no peers to be held to."""

import json

import pytest
from helpers.commandline import nodeproof


@pytest.mark.parametrize(("flags", "status", "warned"), [((), 3, True), (("--gpu", "H100 SXM"), 1, False)])
def test_a_slow_node_fails_or_is_said_to_have_no_yardstick(tmp_path, flags, status, warned):
    row = {"node": "a", "cublaslt-gemm/return_code": 0, "cublaslt-gemm/bf16_0_8192_8192_8192_flops": 200}
    (path := tmp_path / "results-summary.jsonl").write_text(json.dumps(row))
    done = nodeproof("diagnose", path, "--json", *flags)
    codes = [finding["code"] for finding in json.loads(done.stdout)["findings"]]
    assert (done.returncode, "no-yardstick" in codes) == (status, warned)
