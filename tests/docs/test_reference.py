"""The generated pages are current."""

import json

from helpers.commandline import ROOT, nodeproof

from nodeproof.superbench.benchmarks import listing


def test_the_page_of_checks_is_current():
    assert nodeproof("list", "--markdown").stdout == (ROOT / "docs" / "checks.md").read_text()
    assert "gpu.gemm" in [entry["name"] for entry in json.loads(nodeproof("list", "--json").stdout)["checks"]]
    assert "slow_fail" in nodeproof("list").stdout


def test_the_page_of_superbench_benchmarks_is_current():
    assert (ROOT / "docs" / "superbench-benchmarks.md").read_text() == listing.table() + "\n"
