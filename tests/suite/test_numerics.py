import json
from dataclasses import replace

import pytest
import torch
from helpers.commandline import nodeproof
from helpers.heard import Heard

from nodeproof.checks.context import Context
from nodeproof.checks.injection import BitFlip, NoOp
from nodeproof.device.switches import CPU_PRECISION_VARIABLES, GPU_PRECISION_VARIABLES, permitted_precision
from nodeproof.records.inventory import Gpu
from nodeproof.suite.cpu.numerics import CHECK as CPU
from nodeproof.suite.gpu.numerics import CHECK as GPU
from nodeproof.testing import tf32
from nodeproof.workloads import precision


@pytest.fixture(autouse=True)
def _no_overrides(monkeypatch):
    for name in (*CPU_PRECISION_VARIABLES, *GPU_PRECISION_VARIABLES):
        monkeypatch.delenv(name, raising=False)


def run(check, *, simulated=True, **options):
    said = Heard()
    gpus = [Gpu(index=0, uuid="GPU-0", name="Stand-in")] if check is GPU else []
    context = Context(check=check, emit=said, gpus=gpus, simulated=simulated, **options)
    check.run(context, check.settings())
    facts = said.facts
    return {finding.code: finding for finding in said.findings}, facts, said.measurements[0]


def replace_op(monkeypatch, name, change):
    ops = [replace(op, function=change(op.function)) if op.name == name else op for op in precision.OPS]
    monkeypatch.setattr(precision, "OPS", ops)


def ten_bits(x):
    """`x` as TF32 would read it. FP64, which the reference uses, is left alone."""
    return x + ((x.detach().view(torch.int32) & ~0x1FFF).view(x.dtype) - x.detach()) if x.dtype == torch.float32 else x


@pytest.mark.parametrize("check", [CPU, GPU], ids=["cpu", "gpu"])
@pytest.mark.parametrize("attempt", range(3))
@pytest.mark.slow
def test_a_healthy_machine_passes_with_room_to_spare(check, attempt, nodeproof_seed):
    threads = torch.get_num_threads()
    findings, facts, correct = run(check, seed=nodeproof_seed)
    assert not findings
    assert (correct.value, correct.verified) == (1, True)
    assert facts["precision"] == {"matmul": "fp32", "convolution": "fp32"}
    assert len(facts["repeats_bit_for_bit"]) == len(facts["error_over_tolerance"]) == (16 if check is GPU else 12)
    assert max(facts["error_over_tolerance"].values()) < 0.5
    assert torch.get_num_threads() == threads


def test_doing_nothing_fails_every_operation():
    findings, facts, correct = run(GPU, saboteur=NoOp())
    assert findings["wrong-answer"].message.startswith("GPU 0 computed fp32 matmul wrongly")
    assert (correct.value, correct.verified) == (0, False)
    json.dumps(facts, allow_nan=False)


def test_one_flipped_bit_breaks_a_repeat():
    findings, _, _ = run(CPU, saboteur=BitFlip())
    assert "must repeat bit for bit" in findings["wrong-answer"].message


@pytest.mark.parametrize("name", [op.name for op in precision.OPS])
@pytest.mark.slow
def test_tf32_in_any_operation_is_a_wrong_answer(monkeypatch, name):
    replace_op(monkeypatch, name, lambda honest: lambda *inputs: honest(*map(ten_bits, inputs)))
    assert f"fp32 {name} wrongly" in run(CPU)[0]["wrong-answer"].message


@pytest.mark.slow
def test_a_wrong_gradient_alone_is_found(monkeypatch):
    def steeper(x):
        return x + (x - x.detach()) * 0.01 * (x.dtype == torch.float32)

    replace_op(monkeypatch, "softmax", lambda honest: lambda x: honest(steeper(x)))
    assert "softmax wrongly: the backward error" in run(CPU)[0]["wrong-answer"].message


def test_a_convolution_that_varies_within_tolerance_is_information(monkeypatch):
    nudges = iter(range(100))
    replace_op(monkeypatch, "convolution", lambda honest: lambda *inputs: honest(*inputs) * (1 + next(nudges) * 2**-23))
    findings, facts, _ = run(CPU)
    assert {code: finding.severity for code, finding in findings.items()} == {"not-repeatable": "info"}
    assert not facts["repeats_bit_for_bit"]["fp32 convolution forward"]


@pytest.mark.slow
def test_lower_precision_is_a_fault_unless_it_was_asked_for(monkeypatch):
    monkeypatch.setitem(precision.PRODUCTS, "matmul", lambda a, b: ten_bits(a) @ ten_bits(b))
    lost = run(CPU)[0]["precision-lost"]
    assert (lost.severity, lost.message) == ("fail", "The CPU computes FP32 matmul in TF32 where FP32 was asked for.")

    monkeypatch.setenv("ONEDNN_DEFAULT_FPMATH_MODE", "TF32")
    findings, facts, _ = run(CPU)
    assert {code: finding.severity for code, finding in findings.items()} == {"fp32-precision": "info"}
    assert "ONEDNN_DEFAULT_FPMATH_MODE=TF32" in findings["fp32-precision"].message
    assert facts["overrides"] == {"ONEDNN_DEFAULT_FPMATH_MODE": "TF32"}


def test_a_product_beyond_any_precision_is_a_wrong_answer(monkeypatch):
    monkeypatch.setitem(precision.PRODUCTS, "convolution", torch.mul)
    assert "FP32 convolution wrongly" in run(CPU)[0]["wrong-answer"].message


@pytest.mark.parametrize(
    ("switch", "variables", "matmul", "convolution"),
    [
        (False, {}, "fp32", "fp32"),
        (True, {}, "tf32", "tf32"),
        (True, {"NVIDIA_TF32_OVERRIDE": "0", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}, "fp32", "fp32"),
        (False, {"NVIDIA_TF32_OVERRIDE": "1"}, "tf32", "tf32"),
        (False, {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}, "tf32", "fp32"),
    ],
)
def test_what_counts_as_asked_for_on_a_gpu(switch, variables, matmul, convolution):
    with tf32(switch):
        assert [permitted_precision(product, True, variables) for product in precision.PRODUCTS] == [
            matmul,
            convolution,
        ]


@pytest.mark.parametrize(("extra", "status"), [((), 0), (("--inject", "no-op"), 1)])
@pytest.mark.slow
def test_from_the_command_line(extra, status):
    done = nodeproof("check", "--only", "cpu.numerics", "--json", *extra)
    assert done.returncode == status, done.stdout + done.stderr
    statuses = {check["name"]: check["status"] for check in json.loads(done.stdout)["checks"]}
    assert statuses["cpu.numerics"] == ("failed" if status else "passed")


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(3))
def test_a_real_gpu_passes_with_room_to_spare(seed):
    findings, facts, _ = run(GPU, simulated=False, seed=seed)
    print(json.dumps(facts))
    assert {finding.severity for finding in findings.values()} <= {"info"}, findings
    assert facts["precision_with_tf32_off"] == {"matmul": "fp32", "convolution": "fp32"}
    assert max(facts["error_over_tolerance"].values()) < 0.5, facts["error_over_tolerance"]
