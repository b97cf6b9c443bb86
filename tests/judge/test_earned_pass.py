"""Under default settings, what was not tested, read or held to anything is incomplete."""

import json
from dataclasses import replace

import pytest
from helpers import h100
from helpers.fleet_runs import make_run, save_runs, summary_record, troubles, write_summary

from nodeproof.errors import InputError
from nodeproof.ingest.runs import table_of
from nodeproof.judge.fleet.baseline import learn_baseline
from nodeproof.judge.fleet.datasheet import name_gpus
from nodeproof.judge.fleet.diagnose import diagnose
from nodeproof.judge.node import judge
from nodeproof.judge.saved import load_fleet
from nodeproof.records.results import Finding
from nodeproof.records.run import load_run, save_run
from nodeproof.runner.config import load_options
from nodeproof.runner.options import Options, left_out_checks

UNKNOWN = "NVIDIA Z9000"
BF16 = "cublaslt-gemm/bf16_0_8192_8192_8192_flops:0"


@pytest.fixture
def without_the_log(tmp_path):
    """As the first release saved an ordinary user's run."""
    run = h100.healthy()
    log = h100.result(run, "host.kernel-log", None)
    log.facts, log.observed = {}, [Finding("not-seen", "warn", "m", check="host.kernel-log")]
    save_run(run, tmp_path / "run.json")
    return load_run(tmp_path / "run.json")


def test_an_ordinary_user_passes_where_the_driver_tells_of_faults(without_the_log):
    run = without_the_log
    assert h100.verdict(run) == ("pass", set())
    assert h100.verdict(replace(run, strict=True))[0] == "incomplete"
    run.before.gpus[0].recovery = None
    assert h100.verdict(run) == ("incomplete", {("not-seen", None)})
    run.telemetry[0].xids = []
    assert h100.verdict(run) == ("pass", set())


@pytest.mark.parametrize(("xid", "verdict"), [(43, "pass"), (94, "warn"), (79, "fail"), (48, "fail")])
def test_an_xid_that_the_driver_announced_is_judged_as_in_the_log(without_the_log, xid, verdict):
    without_the_log.telemetry[0].xids = [xid]
    judged = judge(without_the_log)
    assert judged.verdict == verdict
    assert [(finding.xid, finding.gpu) for finding in judged.findings if finding.xid] == [(xid, 0)]


def test_an_xid_that_the_log_has_too_is_told_once():
    run = h100.healthy()
    run.telemetry[0].xids = [79]
    h100.set_log(run, "[199999.0] NVRM: Xid (PCI:0000:01:00): 79, GPU has fallen off the bus.")
    assert [finding.xid for finding in judge(run).findings if finding.xid] == [79]


@pytest.mark.parametrize(
    ("health", "verdict"),
    [
        ({"unreadable": {"ECC errors": "No"}}, "incomplete"),
        ({"ecc_uncorrected": None}, "incomplete"),
        ({"unreadable": {"processes": "No", "memory in use": "No"}}, "pass"),
        ({"unreadable": {"SRAM errors": "No"}, "lifetime_ecc_uncorrected": 0}, "pass"),
        ({"unreadable": {"SRAM errors": "No"}, "lifetime_ecc_uncorrected": 2}, "incomplete"),
    ],
)
def test_a_counter_that_cannot_be_read_is_a_gap_unless_another_covers_it(health, verdict):
    run = h100.healthy()
    h100.set_health(run, 0, **health)
    assert h100.verdict(run)[0] == verdict


def test_a_check_that_was_named_must_apply():
    run = h100.healthy()
    run.named = ["gpu.gemm"]
    assert h100.verdict(run) == ("pass", set())
    run.named = ["gpu.gemm", "host.infiniband"]
    assert h100.verdict(run) == ("incomplete", {("nothing-tested", None)})


@pytest.mark.parametrize(
    ("required", "left_out", "gap"),
    [
        ({"gpu.burn": {"fp32": 1}}, [], {("required-not-measured", 0)}),
        ({"host.infiniband": {"rate": 1}}, [], {("required-not-measured", None)}),
        ({"model.bert": {"throughput": 1}}, [], {("required-not-measured", None)}),
        ({"model.bert": {"throughput": 1}}, ["model.bert"], set()),
        ({"gpu.burn": {"bf16": 1}}, [], set()),
    ],
)
def test_a_mark_must_be_measured_unless_its_check_was_left_out(required, left_out, gap):
    run = replace(h100.healthy(), left_out=left_out)
    run.limits.required = required
    assert h100.verdict(run) == ("incomplete" if gap else "pass", gap)


def test_only_the_user_s_choice_leaves_a_marked_check_out():
    options = Options(skip=["host"])
    options.limits.required = {"model.bert": {"throughput": 1}, "host.disk": {"read": 1}}
    assert left_out_checks(options) == ["host.disk"]


@pytest.mark.parametrize("text", ["", "# limits:\n", "limits: {required: {host.memory: {copy: .nan}}}"])
def test_settings_that_would_require_nothing_are_refused(tmp_path, text):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError):
        load_options(tmp_path / "c.yaml")


def test_siblings_are_no_reference_but_marks_are():
    run = h100.healthy(4, UNKNOWN)
    assert h100.verdict(run) == ("incomplete", {("no-reference", None)})
    run.limits.required = {"gpu.gemm": {"bf16": 700}}
    assert h100.verdict(run)[0] == "incomplete"
    run.limits.required["gpu.memory-bandwidth"] = {"copy": 2500}
    assert h100.verdict(run) == ("pass", set())


def test_a_fleet_of_an_unknown_model_is_incomplete_until_it_has_a_baseline(tmp_path):
    table = load_fleet([save_runs(tmp_path, [make_run(f"n{n}", model=UNKNOWN, gpus=2) for n in range(6)])])
    diagnosis = diagnose(table).diagnosis
    assert (diagnosis.verdict, [note.code for note in diagnosis.findings]) == ("incomplete", ["no-yardstick"])
    assert troubles(diagnosis) == {}
    baseline, _ = learn_baseline(table)
    assert diagnose(table, baseline).diagnosis.verdict == "pass"
    held = judge(make_run("new", model=UNKNOWN, gpus=2), baseline)
    assert held.verdict == judge(judge(held)).verdict == "pass"


@pytest.mark.parametrize("nodes", [1, 2, 30])
@pytest.mark.parametrize(
    ("scale", "verdict"), [(1, "pass"), (0.91, "pass"), (0.88, "incomplete"), (0.01, "incomplete")]
)
def test_results_that_name_no_gpu_must_fit_a_model(tmp_path, nodes, scale, verdict):
    path = write_summary(tmp_path / "s.jsonl", [summary_record(f"n{n}", scale) for n in range(nodes)])
    diagnosis = diagnose(load_fleet([path])).diagnosis
    assert diagnosis.verdict == verdict
    assert [note.code for note in diagnosis.findings] == ["model-inferred" if verdict == "pass" else "no-yardstick"]


@pytest.mark.parametrize(("rate", "verdict"), [(190, "pass"), (185, "incomplete"), (95, "incomplete"), (92, "fail")])
def test_another_program_s_results_under_a_floor_are_no_pass(tmp_path, rate, verdict):
    table = load_fleet([write_summary(tmp_path / "s.jsonl", [{"node": f"n{n}", BF16: rate} for n in range(3)])])
    name_gpus(table, "A100 SXM 80 GB")
    assert diagnose(table).diagnosis.verdict == verdict


@pytest.mark.parametrize(
    ("rate", "gpu", "verdict"), [(400, "H100 SXM", "fail"), (313, None, "incomplete"), (308, None, "pass")]
)
def test_a_baseline_of_slower_unnamed_hardware_excuses_nothing(tmp_path, rate, gpu, verdict):
    def fleet(name, value):
        return load_fleet([write_summary(tmp_path / name, [{"node": f"n{n}", BF16: value + n / 10} for n in range(3)])])

    table = fleet("new.jsonl", rate)
    if gpu:
        name_gpus(table, gpu)
    assert diagnose(table, learn_baseline(fleet("old.jsonl", 270))[0]).diagnosis.verdict == verdict


def test_return_codes_and_a_monitor_are_no_results(tmp_path):
    record = {"node": "a", "disk-benchmark/return_code": 0, "monitor/gpu_temperature:0": 40}
    diagnosis = diagnose(load_fleet([write_summary(tmp_path / "s.jsonl", [record])])).diagnosis
    assert troubles(diagnosis) == {"a": ("incomplete", [("missing-results", None)])}


@pytest.mark.parametrize(
    "edit",
    [
        lambda run: run.update(verdict="incomplete"),
        lambda run: run["checks"][1].update(status="error", cause="no-usable-gpu", measurements=[]),
    ],
)
def test_a_gap_that_a_file_only_states_is_kept(tmp_path, edit):
    document = json.loads(h100.RUN.read_text())
    edit(document)
    (tmp_path / "run.json").write_text(json.dumps(document))
    assert diagnose(load_fleet([tmp_path])).diagnosis.verdict == "incomplete"


def test_a_baseline_learns_nothing_from_an_unverified_figure():
    run = h100.healthy()
    for measurement in h100.result(run, "gpu.gemm").measurements:
        measurement.verified = False
    baseline, _ = learn_baseline(table_of([judge(run)]))
    assert "gpu.gemm" not in {bound.check for bound in baseline.groups[0].metrics}
