"""What release 0.1.0 stored opens whole, and the commands answer with the JSON fields that it documented.

The kept checkpoint is resumed in tests/train, and every kept evidence file is replayed in tests/runner.
"""

import json
import shutil

import msgspec
import pytest
from helpers import h100
from helpers.commandline import FIXTURES, nodeproof
from helpers.release import RELEASE
from typer.testing import CliRunner

from nodeproof.cli.app import build_app
from nodeproof.judge.node import judge
from nodeproof.records.run import load_run

RUNS = sorted((RELEASE / "runs").iterdir())
FINDING = {"code", "severity", "gpu", "message", "action", "untested", "evidence"}
REPORT_ENDINGS = ("html", "md", "csv", "xlsx", "xml", "prom", "txt", "json")


def answer(*words):
    """The exit status and the JSON document of a command, run in this process."""
    ended = CliRunner().invoke(build_app(words[0]), [*map(str, words), "--json"], catch_exceptions=False)
    return ended.exit_code, json.loads(ended.stdout)


def faults(findings):
    return {(finding["code"], finding["gpu"]) for finding in findings if finding["severity"] != "info"}


def faults_by_node(diagnosis):
    return {node["node"]: (node["verdict"], faults(node["findings"])) for node in diagnosis["nodes"]}


def figures(run):
    return [
        (result["name"], result["target"], each["metric"], each["value"], each["verified"])
        for result in run["checks"]
        for each in result["measurements"]
    ]


@pytest.mark.parametrize("path", RUNS, ids=lambda path: path.stem)
def test_a_run_keeps_its_figures_and_is_judged_as_it_was(path):
    stored = json.loads(path.read_text())
    judged = msgspec.to_builtins(judge(load_run(path)))
    assert figures(judged) == figures(stored)
    assert (judged["verdict"], faults(judged["findings"])) == (stored["verdict"], faults(stored["findings"]))


@pytest.mark.parametrize("path", RUNS, ids=lambda path: path.stem)
def test_diagnose_gives_a_run_its_stored_verdict(path):
    stored = json.loads(path.read_text())
    status, diagnosis = answer("diagnose", path)
    assert status == {"fail": 1, "incomplete": 3}[stored["verdict"]]
    assert faults_by_node(diagnosis) == {stored["node"]: (stored["verdict"], faults(stored["findings"]))}
    (node,) = diagnosis["nodes"]
    assert {"verdict", "findings", "group", "outliers"} <= node.keys()
    assert node["findings"][0].keys() >= FINDING


def test_a_fleet_folder_keeps_what_only_the_coordinator_saw():
    stored = json.loads((RELEASE / "fleet" / "diagnosis.json").read_text())
    status, diagnosis = answer("diagnose", RELEASE / "fleet")
    assert (status, faults_by_node(diagnosis)) == (1, faults_by_node(stored))


@pytest.mark.slow
def test_a_fleet_folder_resumes_from_its_stored_links(tmp_path):
    folder = shutil.copytree(RELEASE / "fleet", tmp_path / "fleet")
    stored = json.loads((folder / "diagnosis.json").read_text())
    (tmp_path / "hosts.ini").write_text("[all]\nnode[1:4] ansible_connection=local\nnode5\n")
    (tmp_path / "ssh_config").write_text("ProxyCommand false\n")  # node5 stays unreachable, and nothing is contacted
    hosts = ["--hosts", tmp_path / "hosts.ini", "--ssh-config", tmp_path / "ssh_config"]
    ended = nodeproof("fleet", *hosts, "--resume", "--out", folder, "--json")
    assert (ended.returncode, faults_by_node(json.loads(ended.stdout))) == (1, faults_by_node(stored))
    assert (folder / "links.jsonl").read_text().count("\n") == 6  # no pair was tested again
    assert {"report.html", "diagnosis.json", "nodes", "notes", "fleet.json"} <= {path.name for path in folder.iterdir()}


@pytest.mark.slow
def test_stored_runs_are_reported_in_every_format(tmp_path):
    outputs = [f"--out={tmp_path}/report.{ending}" for ending in REPORT_ENDINGS]
    status, _ = answer("report", RELEASE / "runs" / "hot.json", RELEASE / "fleet", *outputs)
    assert status == 1
    assert {path.suffix[1:] for path in tmp_path.iterdir()} == set(REPORT_ENDINGS)
    to_drain = {line for line in (tmp_path / "report.txt").read_text().splitlines() if not line.startswith("#")}
    assert to_drain == {"hot", "node3"}
    gauges = ("nodeproof_fleet_verdict", "nodeproof_nodes", "nodeproof_node_fit", "nodeproof_findings")
    assert [gauge for gauge in gauges if gauge not in (tmp_path / "report.prom").read_text()] == []


def test_a_stored_run_is_compared_and_teaches_a_baseline(tmp_path):
    later = tmp_path / "later.json"
    later.write_text(json.dumps(json.loads(h100.RUN.read_text()) | {"started": "2040-01-01T00:00:00Z"}))
    assert answer("compare", h100.RUN, later)[1]["verdict"] == "pass"
    assert answer("baseline", h100.RUN, "--out", tmp_path / "limits.json")[0] == 0
    metric = json.loads((tmp_path / "limits.json").read_text())["groups"][0]["metrics"][0]
    assert {"check", "metric", "unit", "better", "expected", "limit"} <= metric.keys()


def test_a_stored_baseline_still_fails_a_gpu_below_its_limit(tmp_path):
    baseline = json.loads((FIXTURES / "diagnose" / "baseline-1.json").read_text())
    run = json.loads(h100.RUN.read_text())
    group = baseline["groups"][0]
    group |= {"gpus": 1, "hardware": f"NVIDIA H100 80GB HBM3, {run['inventory']['cpu']}"}
    group["metrics"] = [metric | {"expected": 900, "limit": 850} for metric in group["metrics"][2:3]]
    (tmp_path / "baseline.json").write_text(json.dumps(baseline))
    status, diagnosis = answer("diagnose", h100.RUN, "--baseline", tmp_path / "baseline.json")
    assert (status, [outlier["check"] for outlier in diagnosis["nodes"][0]["outliers"]]) == (1, ["gpu.gemm"])


def test_stack_reads_stored_runs():
    requirements = FIXTURES / "stack" / "forms" / "requirements.txt"
    _, found = answer("stack", requirements, "--fleet", h100.RUN)
    assert found["driver"] == "580.178.04"
    each = {"verdict", "cause", "message", "fix", "other_fixes", "origin", "reasons", "assumptions", "gpu", "nodes"}
    assert each <= found["matrix"][0].keys()
    assert each | {"oldest_driver", "supported", "code", "form", "tables", "nodes_without_gpu"} <= found.keys()
    assert {"capability", "examples", "oldest_driver", "forward_branches"} <= found["supported"][0].keys()


@pytest.mark.slow
def test_stored_evidence_replays():
    evidence = FIXTURES / "node" / "evidence-format-1-exact-gemm.json"
    replayed = json.loads(nodeproof("replay", evidence, "--device", "cpu", "--seconds", "0", "--json").stdout)
    assert (replayed["verdict"], replayed["follows"]) == ("pass", "unknown")  # its fault was injected


@pytest.mark.slow
def test_a_stored_nvml_recording_gives_a_run_with_the_documented_fields():
    flags = ["--only", "gpu.health", "--json"]
    run = json.loads(nodeproof("check", *flags, env={"NODEPROOF_NVML_REPLAY": str(h100.RECORDING)}).stdout)
    assert (run["format"], run["kind"], run["simulated"], run["injected"]) == (1, "run", True, False)
    assert {"node", "verdict", "findings", "inventory", "before", "limits", "telemetry"} <= run.keys()
    (result,) = run["checks"]
    assert {"name", "target", "status", "seconds", "settings", "facts", "log"} <= result.keys()
    fields = {"metric", "value", "unit", "better", "verified", "spread", "samples", "expected"}
    assert fields <= result["measurements"][0].keys()
