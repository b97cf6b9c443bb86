"""A saved run is judged again from its records. What they cannot account for is kept."""

import pytest
from helpers import h100
from helpers.fleet_runs import make_run

from nodeproof.ingest.runs import table_of
from nodeproof.judge.fleet.baseline import learn_baseline
from nodeproof.judge.fleet.diagnose import diagnose
from nodeproof.judge.node import judge
from nodeproof.judge.saved import load_fleet
from nodeproof.records.results import Finding
from nodeproof.records.run import load_run, save_run


@pytest.fixture
def again(tmp_path):
    """The verdict and codes of a run once it has been saved, on which `judge` and `diagnose` must agree."""

    def verdict(run):
        (tmp_path / "run.json").unlink(missing_ok=True)
        save_run(run, tmp_path / "run.json")
        own = judge(load_run(tmp_path / "run.json"))
        (node,) = diagnose(load_fleet([tmp_path / "run.json"])).diagnosis.nodes
        assert node.verdict == own.verdict
        assert judge(own).findings == own.findings
        return own.verdict, {finding.code for finding in own.findings if finding.severity != "info"}

    return verdict


def test_a_stored_pass_is_not_believed(again):
    run = judge(h100.healthy())
    h100.scale(run, "gpu.gemm", 0.5)
    assert again(run) == ("fail", {"slow-compute"})


def test_a_false_alarm_of_an_earlier_catalogue_is_cleared(again):
    run = judge(h100.healthy(name="NVIDIA B200"))  # an H100's speeds, held to a B200's floors
    assert run.verdict == "fail"
    run.inventory.gpus[0].name = "NVIDIA H100 80GB HBM3"
    assert again(run) == ("pass", set())


def test_other_limits_give_another_verdict(again):
    run = h100.healthy()
    h100.scale(run, "gpu.gemm", 0.8)
    run.limits.required = {"gpu.launch": {"queued": 1}}
    run = judge(run)
    assert again(run) == ("fail", {"slow-compute", "below-required"})
    run.limits.slow_fail = run.limits.slow_warn = 0.4
    run.limits.required = {}
    assert again(run) == ("pass", set())


@pytest.mark.parametrize(
    "finding",
    [
        Finding("wrong-answer", "fail", "m", gpu=0, check="gpu.burn"),
        Finding("slow-compute", "fail", "m", gpu=0, check="gpu.gemm", basis="typical"),
        Finding("slow-host-copy", "fail", "m", gpu=0, check="gpu.host-copy", basis="siblings"),
        Finding("from-a-later-release", "fail", "m"),
        Finding("from-a-later-release", "warn", "m"),
        Finding.not_tested("from-a-later-release", "m", "a"),
    ],
    ids=lambda finding: finding.code,
)
def test_a_finding_that_the_records_do_not_explain_is_kept(again, finding):
    run = judge(h100.healthy())
    run.findings.append(finding)
    assert again(run) == ("incomplete" if finding.untested else finding.severity, {finding.code})


@pytest.mark.parametrize(("lost", "verdict"), [(0.04, "fail"), (0.06, "pass")])
def test_only_a_real_shortfall_explains_a_stored_slowness(again, lost, verdict):
    run = judge(h100.healthy())
    for measurement in h100.result(run, "gpu.memory-bandwidth").measurements:
        measurement.value = measurement.expected * (1 - lost)
    run.findings.append(Finding("slow-memory", "fail", "m", gpu=0, check="gpu.memory-bandwidth", basis="typical"))
    assert again(run)[0] == verdict


def test_a_failed_status_or_verdict_with_no_finding_fails(again):
    run = judge(h100.healthy())
    h100.result(run, "gpu.burn").status = "failed"
    assert again(run) == ("fail", {"check-failed"})
    run = judge(h100.healthy())
    run.verdict = "fail"
    assert again(run) == ("fail", {"check-failed"})


@pytest.mark.parametrize(
    ("change", "code"), [({"verified": False}, "unverified"), ({"value": float("nan")}, "missing-results")]
)
@pytest.mark.parametrize("check", ["gpu.gemm", "gpu.launch"])
def test_a_figure_that_proves_nothing_is_no_pass(again, check, change, code):
    run = judge(h100.healthy())
    for name, value in change.items():
        setattr(h100.result(run, check).measurements[0], name, value)
    assert again(run) == ("incomplete", {code})


def test_an_interrupted_or_empty_run_is_no_pass(again):
    run = judge(h100.healthy())
    run.interrupted = True
    assert again(run) == ("incomplete", {"unfinished"})
    run = judge(h100.healthy())
    run.checks = []
    assert again(run) == ("incomplete", {"unfinished"})


def test_a_baseline_s_failure_stands_until_a_baseline_says_otherwise(again):
    def learnt(speed):
        return learn_baseline(table_of([make_run(f"ok{n}", speed={"gpu.host-copy": speed}) for n in range(10)]))[0]

    run = judge(make_run("new", speed={("gpu.host-copy", 4): 0.9}), learnt(1))
    assert again(run) == ("fail", {"slow-host-copy"})
    assert judge(run, learnt(0.9)).verdict == "pass"
