"""The Python programs in the manual of release 0.1.0 run unchanged. tests/testing has the pytest plug-in's flags."""

import json
import subprocess
import sys

import pytest
from helpers import h100
from helpers.commandline import environment, nodeproof
from helpers.release import RELEASE, install_check

pytestmark = pytest.mark.slow


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    ended = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=300, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


@pytest.mark.parametrize(("flags", "verdict"), [([], "pass"), (["--inject", "no-op"], "fail")])
def test_the_plug_in_is_found_measured_and_injected(tmp_path, flags, verdict):
    variables = install_check(tmp_path, (RELEASE / "programs" / "site_fill.py.txt").read_text())
    (tmp_path / "patient.yaml").write_text("checks: {site.fill: {seconds: 0.1, deadline: 200}}")
    flags = ["--only", "site.fill", "--config", tmp_path / "patient.yaml", "--json", *flags]
    ended = nodeproof("check", *flags, env=variables | h100.recording(tmp_path))
    run = json.loads(ended.stdout)
    assert run["verdict"] == verdict, run["findings"]
    (measurement,) = run["checks"][0]["measurements"]
    assert (measurement["metric"], measurement["unit"]) == ("write", "GB/s")
    assert measurement["verified"] == (verdict == "pass")
    assert ("wrong-answer" in {finding["code"] for finding in run["findings"]}) == (verdict == "fail")


def test_a_run_is_made_loaded_and_judged_from_python(tmp_path):
    program = f"""
from pathlib import Path
from nodeproof.judge.node import judge
from nodeproof.records.run import load_run
from nodeproof.runner.supervisor import run_node

made = run_node()
assert "cpu.gemm" in [result.name for result in made.checks]
assert judge(made).verdict == made.verdict
print(judge(load_run(Path({str(h100.RUN)!r}))).verdict)
"""
    assert python("-c", program, cwd=tmp_path) == "pass\n"


def test_the_numerics_example():
    assert python(RELEASE / "programs" / "numerics.py.txt") == "fp32\n"


def test_the_table_of_superbench_benchmarks_has_every_name():
    table = python("-m", "nodeproof.superbench.benchmarks.listing")
    names = (RELEASE / "superbench-benchmarks.txt").read_text().split()
    assert [name for name in names if f"`{name}`" not in table] == []
