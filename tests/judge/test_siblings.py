"""Every per-GPU speed is held to its siblings', whichever check took it."""

import json

import pytest
from helpers import h100

from nodeproof.judge.fleet.diagnose import diagnose
from nodeproof.judge.node import judge
from nodeproof.judge.saved import load_fleet
from nodeproof.records.results import Measurement, Result
from nodeproof.records.run import load_run, save_run


def with_slow_gpu(lost, gpus=4, **declared):
    is_time = declared.get("better") == "lower"
    slow = 100 / (1 - lost) if is_time else 100 * (1 - lost)
    return h100.add_check(h100.healthy(gpus), "site.fill", lambda gpu: slow if gpu == 1 else 100, **declared)


@pytest.mark.parametrize(
    ("area", "code", "warns_from", "fails_from"),
    [
        ("other", "slow-workload", 0.10, 0.15),
        ("compute", "slow-compute", 0.10, 0.15),
        ("memory", "slow-memory", 0.10, 0.15),
        ("workload", "slow-workload", 0.20, 0.30),
        ("kernels", "slow-compute", 0.25, 0.375),
        ("host-link", "slow-host-copy", 0.25, 0.375),
        ("launch", "slow-launch", 0.40, 0.45),
        ("host", "slow-host", 0.40, 0.45),
    ],
)
@pytest.mark.parametrize("kind", [{}, {"unit": "ms", "better": "lower"}], ids=["speed", "latency"])
def test_each_area_allows_what_a_gpu_s_place_can_cost(area, code, warns_from, fails_from, kind):
    def verdict(lost):
        return h100.verdict(with_slow_gpu(lost, gpus=2, area=area, **kind))

    assert verdict(warns_from - 0.01) == ("pass", set())
    assert verdict(warns_from + 0.01) == verdict(fails_from - 0.01) == ("warn", {(code, 1)})
    assert verdict(fails_from + 0.01) == ("fail", {(code, 1)})


def test_figures_that_scatter_get_wider_limits_but_half_speed_still_fails():
    assert h100.verdict(with_slow_gpu(0.19, spread=0.05))[0] == "pass"
    assert h100.verdict(with_slow_gpu(0.21, spread=0.05))[0] == "warn"
    assert h100.verdict(with_slow_gpu(0.5, spread=3))[0] == "fail"
    assert h100.verdict(with_slow_gpu(0.16, spread=0.05, area="compute"))[0] == "fail"


@pytest.mark.parametrize("declared", [{"unit": "W"}, {"unit": "share"}, {"unit": "count"}, {"role": "reading"}])
def test_what_is_no_speed_is_not_compared(declared):
    assert h100.verdict(with_slow_gpu(0.5, **declared)) == ("pass", set())


def test_other_models_and_slices_are_no_siblings():
    run = with_slow_gpu(0.5, gpus=2)
    run.inventory.gpus[1].name = "NVIDIA Z9000"
    assert "slow-workload" not in {finding.code for finding in judge(run).findings}
    run = with_slow_gpu(0.5, gpus=2)
    run.inventory.gpus[1].mig = True
    assert "slow-workload" not in {finding.code for finding in judge(run).findings}


def test_the_gpus_of_one_result_are_siblings_and_far_memory_is_compared_with_far_memory():
    run = h100.healthy(4)
    figures = []
    for gpu in run.inventory.gpus:
        gpu.numa = gpu.index // 2
        for numa in (0, 1):
            rate = 50 if numa == gpu.numa else 25
            labels = {"gpu": gpu.index, "numa": numa}
            figures.append(
                Measurement(metric="rate", value=rate, unit="GB/s", better="higher", verified=True, **labels)
            )
    run.checks.append(Result(name="site.routes", target="host", status="passed", measurements=figures))
    assert h100.verdict(run) == ("pass", set())
    figures[-1].value /= 2
    assert h100.verdict(run) == ("fail", {("slow-workload", 3)})


def test_a_shorter_step_beside_another_job_makes_no_sibling_slow():
    run = h100.healthy(2)
    h100.add_check(run, "site.train", lambda gpu: 50 if gpu else 100, unit="ms", better="lower", area="workload")
    h100.set_health(run, 1, processes=[4242])
    assert h100.verdict(run) == ("pass", set())


def test_a_slow_chip_is_told_once_and_fails_the_models_that_it_slows():
    run = with_slow_gpu(0.5, area="workload")
    h100.scale(run, "gpu.gemm", 0.5, gpu=1)
    assert h100.verdict(run) == ("fail", {("slow-compute", 1)})
    assert h100.result(judge(run), "site.fill", 1).status == "failed"


@pytest.mark.parametrize(
    ("check", "code"), [("site.fill", "slow-workload"), ("gpu.stream", "slow-memory"), ("model.bert", "slow-workload")]
)
def test_a_run_of_the_first_release_is_compared_too_by_every_command(tmp_path, check, code):
    path = tmp_path / "run.json"
    save_run(h100.add_check(h100.healthy(8), check, lambda gpu: 50 if gpu == 3 else 100), path)
    document = json.loads(path.read_text())
    for result in document["checks"]:
        del result["areas"]
        for measurement in result["measurements"]:
            del measurement["area"], measurement["role"], measurement["reference"]
    path.write_text(json.dumps(document))
    assert h100.verdict(load_run(str(path))) == ("fail", {(code, 3)})
    (node,) = diagnose(load_fleet([path])).diagnosis.nodes
    assert [(finding.code, finding.gpu) for finding in node.findings if finding.severity != "info"] == [(code, 3)]


@pytest.mark.parametrize("unit", ["TFLOPS", "Gbps", "samples/sec", "fps", "tokens per second", "it/s", "IOPS"])
def test_a_plug_in_s_speed_is_known_by_its_unit(unit):
    assert h100.verdict(with_slow_gpu(0.5, unit=unit)) == ("fail", {("slow-workload", 1)})


@pytest.mark.parametrize("unit", ["ms", "ms/step", "s/it", "seconds", "usec", "\u03bcs"])
def test_a_time_is_better_when_lower_even_if_its_metric_does_not_say_so(unit):
    run = h100.add_check(h100.healthy(4), "site.step", lambda gpu: 200 if gpu == 1 else 100, unit=unit)
    assert h100.verdict(run) == ("fail", {("slow-workload", 1)})


@pytest.mark.parametrize(
    ("area", "rate", "slow"), [("other", 54, {0, 1, 2}), ("other", 56, set()), ("host-link", 50, set())]
)
def test_one_healthy_gpu_shows_that_most_are_at_half_speed(area, rate, slow):
    run = h100.add_check(h100.healthy(4), "site.fill", lambda gpu: 100 if gpu == 3 else rate, area=area)
    assert {gpu for _, gpu in h100.verdict(run)[1]} == slow


def test_all_siblings_have_the_same_expected_value():
    judged = judge(with_slow_gpu(0.5, gpus=2))
    assert [result.measurements[0].expected for result in judged.results("site.fill")] == [100, 100]


def test_one_slow_launch_figure_fails_only_once_a_second_attempt_agrees():
    run = h100.healthy(4)
    h100.scale(run, "gpu.launch", 2, gpu=1, metrics=["round_trip"])
    assert h100.verdict(run) == ("warn", {("slow-launch", 1)})
    h100.result(run, "gpu.launch", 1).attempts = 2
    assert h100.verdict(run) == ("fail", {("slow-launch", 1)})
