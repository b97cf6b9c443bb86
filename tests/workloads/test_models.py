import json
import re
import time

import pytest
import torch
from helpers.model_checks import TINY_TEXT, TINY_VISION, run_check, run_command

from nodeproof.checks.injection import FaultInjector
from nodeproof.device.device import Device
from nodeproof.judge.rules.fingerprints import judge_fingerprints
from nodeproof.records.inventory import Gpu, Inventory
from nodeproof.records.results import Result
from nodeproof.records.run import Run
from nodeproof.workloads.models import fingerprint, inference, training, workload
from nodeproof.workloads.models.inference import InferenceModel
from nodeproof.workloads.models.networks import ModelSpec, build_network, count_parameters
from nodeproof.workloads.models.settings import ModelSettings, TrainSettings
from nodeproof.workloads.models.table import MODELS

FAMILIES = ["lstm", "bert-base", "gpt2-small", "llama2-7b", "mixtral-8x7b"]
QUICK = {**TINY_TEXT, "image_size": 32, "steps": 4, "warmup_steps": 1}


@pytest.mark.slow
def test_the_table_has_every_classifier_of_torchvision():
    import torchvision

    ours = {name for name, model in MODELS.items() if model.family == "vision"}
    assert ours == set(torchvision.models.list_models(torchvision.models))


@pytest.mark.parametrize(
    ("name", "published"),
    [("bert-large", 335e6), ("gpt2-xl", 1558e6), ("llama2-70b", 69e9), ("mixtral-8x7b", 46.7e9)],
)
@pytest.mark.slow
def test_models_have_their_published_sizes(name, published):
    spec = ModelSpec(name, "fp32", 1, ModelSettings(), Device(torch.device("meta")))
    assert count_parameters(build_network(spec, torch.float32)) == pytest.approx(published, rel=0.01)


@pytest.mark.parametrize("name", [TINY_VISION, *FAMILIES])
@pytest.mark.slow
def test_every_family_learns_and_infers(name):
    trained = run_check("model.train", models=[name], precisions=["fp32"], **QUICK)
    facts = trained.facts["workloads"][f"{name}/fp32"]
    assert facts["last_loss"] < facts["first_loss"]
    assert (facts["steps"], facts["stopped"]) == (4, "steps")
    assert trained.value("throughput") == pytest.approx(4000 / facts["step_ms"]["mean"], rel=1e-3)
    assert trained.value("step_time") <= trained.value("step_time_p99")
    assert trained.value("memory") > 0
    inferred = run_check("model.inference", models=[name], precisions=["fp32", "bf16"], **QUICK)
    assert trained.findings == inferred.findings == []
    assert len(inferred.measurements) == 10 and all(m.verified for m in inferred.measurements)


@pytest.mark.parametrize(
    ("precision", "more", "weights", "products"),
    [
        ("fp64", {}, torch.float64, torch.float64),
        ("tf32", {"optimizer": "adam"}, torch.float32, torch.float32),
        ("bf16", {"head": "tokens"}, torch.float32, torch.bfloat16),
        ("fp16", {}, torch.float32, torch.float16),
        ("fp16", {"mixed": False, "optimizer": "sgd"}, torch.float16, torch.float16),
    ],
)
@pytest.mark.slow
def test_each_precision_is_really_used(precision, more, weights, products):
    seen = set()

    def note(module, _, output):
        if isinstance(module, torch.nn.Linear) and not output.is_meta:
            seen.add((module.weight.dtype, output.dtype))

    with torch.nn.modules.module.register_module_forward_hook(note):
        heard = run_check("model.train", models=["bert-base"], precisions=[precision], batch_size=1, **QUICK, **more)
    assert heard.findings == []
    assert seen == {(weights, products)}


@pytest.mark.parametrize(("rate", "words"), [(0.0, "did not learn"), (1e30, "gave a loss of")])
@pytest.mark.slow
def test_a_loss_that_stays_or_explodes_fails(monkeypatch, rate, words):
    monkeypatch.setattr(training, "SGD_RATE", rate)
    heard = run_check("model.train", models=["lstm"], precisions=["fp32"], **QUICK)
    assert heard.codes == ["wrong-answer"] and words in heard.findings[0].message
    assert not any(m.verified for m in heard.measurements)


@pytest.mark.slow
def test_a_loss_that_jumps_about_in_a_tiny_batch_is_not_blamed_on_the_device(monkeypatch):
    monkeypatch.setattr(training, "_FALL", 1.0)  # no loss falls that far
    monkeypatch.setattr(training, "_EXTRA_STEPS", 2)
    heard = run_check("model.train", models=["lstm"], precisions=["fp32"], **QUICK)
    assert heard.codes == ["model-not-run"] and "batch below 8" in heard.findings[0].message


@pytest.mark.slow
def test_an_overflow_of_fp16_weights_is_not_blamed_on_the_device(monkeypatch):
    monkeypatch.setattr(training, "SGD_RATE", 6e4)
    heard = run_check("model.train", models=["bert-base"], precisions=["fp16"], mixed=False, optimizer="sgd", **QUICK)
    assert heard.codes == ["model-not-run"] and "mixed: true" in heard.findings[0].message


@pytest.mark.parametrize("check", ["model.train", "model.inference"])
@pytest.mark.parametrize(("fault", "code"), [("no-op", "wrong-answer"), ("bit-flip", "not-repeatable")])
@pytest.mark.slow
def test_injected_faults_are_caught(check, fault, code):
    heard = run_check(check, inject=fault, models=["lstm"], precisions=["fp32"], deterministic=True, **QUICK)
    assert heard.codes == [code]
    assert "fingerprints" not in heard.facts


@pytest.mark.slow
def test_an_output_that_is_a_little_wrong_in_one_sample_fails():
    model = InferenceModel(ModelSpec("resnet18", "bf16", 6, ModelSettings(image_size=64), Device.cpu()), torch.bfloat16)
    output = model.network(model.inputs)
    assert model.fault(output, "bf16") is None
    output[5] *= 1.1
    assert "sample 5 is off by" in model.fault(output, "bf16")


@pytest.mark.parametrize(("precision", "wide"), [("bf16", "fp32"), ("fp32", "fp64")])
@pytest.mark.parametrize("name", [TINY_VISION, *FAMILIES])
@pytest.mark.slow
def test_a_large_model_that_is_wrong_from_its_first_step_fails(monkeypatch, name, precision, wide):
    monkeypatch.setattr(inference, "_HOST_PARAMETERS", 0)
    spec = ModelSpec(name, precision, 6, ModelSettings(**TINY_TEXT | {"layers": 3}, image_size=32), Device.cpu())
    model = InferenceModel(spec, spec.dtype)
    output = model.network(model.inputs)
    assert "is off by" in model.fault(output.roll(1, -1), precision)
    assert model.fault(output, precision) is None
    assert model.facts["reference"] == f"torch on the CPU in {wide}"
    assert torch.equal(model.network(model.inputs), output)


@pytest.mark.slow
def test_tokens_that_rounding_sends_to_other_experts_are_no_fault():
    shape = {"layers": 8, "hidden_size": 256, "heads": 4, "intermediate_size": 256, "sequence_length": 16}
    model = InferenceModel(ModelSpec("mixtral-8x7b", "bf16", 4, ModelSettings(**shape), Device.cpu()), torch.bfloat16)
    assert model.fault(model.network(model.inputs), "bf16") is None
    assert model.facts["error"] < model.facts["tolerance"] / 2


@pytest.mark.slow
def test_the_gpu_whose_fingerprint_differs_is_named(monkeypatch):
    def result(index):
        heard = run_check("model.train", models=["gpt2-small"], precisions=["fp32"], deterministic=True, **QUICK)
        facts = json.loads(json.dumps(heard.facts))
        return Result(name="model.train", target=f"gpu:{index}", gpu=index, status="passed", facts=facts)

    results = [result(0), result(1)]
    run = Run(node="n", checks=results, inventory=Inventory(gpus=[Gpu(index=i, name="H100") for i in range(3)]))
    assert list(judge_fingerprints(run)) == []
    monkeypatch.setattr(training, "ADAM_RATE", training.ADAM_RATE * 1.001)  # steadily, slightly wrong
    results.append(result(2))
    (finding,) = judge_fingerprints(run)
    assert (finding.gpu, finding.check, finding.severity) == (2, "model.train", "fail")
    assert "gpt2-small/fp32" in finding.message


def test_fingerprints_of_other_work_are_not_compared():
    def name(**changes):
        return fingerprint.name_of(ModelSpec("lstm", "fp32", 4, TrainSettings(**changes), Device.cpu()))

    assert name() == name(steps=7) != name(sequence_length=9)


def test_pooling_by_products_gives_the_same_averages():
    images, pool = torch.randn(2, 3, 9, 9), torch.nn.AdaptiveAvgPool2d((6, 6))
    with fingerprint._pooling_as_gemms():
        pooled = pool(images.requires_grad_())
    assert "Pool" not in pooled.grad_fn.name()
    torch.testing.assert_close(pooled, pool(images))


@pytest.mark.slow
def test_a_model_that_does_not_fit_names_what_would(tmp_path):
    shape = {"models": ["lstm", "llama2-70b"], "hidden_size": 64, "sequence_length": 64, "input_size": 2048}
    shape |= {"precisions": ["fp32"], "memory_gib": 0.5, "steps": 1, "layers": 2, "intermediate_size": 200_000}
    status, run = run_command(tmp_path, {"model.train": {**shape, "batch_size": 1 << 14}})
    assert (status, run["checks"][0]["measurements"]) == (3, [])
    batch, weights = run["findings"]
    assert batch["code"] == weights["code"] == "does-not-fit"
    assert "at any batch size" in weights["message"]
    size = int(re.search(r"batch_size: (\d+)", batch["action"])[1])
    assert 16 <= size <= 1024  # a sample is half a MiB, so its batch alone would fill the cap at 1,024


@pytest.mark.slow
def test_the_usual_batch_is_halved_until_it_fits(monkeypatch):
    class Cramped(training.Training):
        def step(self):
            if self.spec.batch_size > 2:
                raise MemoryError
            super().step()

    monkeypatch.setattr(training, "Training", Cramped)
    heard = run_check("model.train", models=["lstm"], precisions=["fp32"], **QUICK)
    assert (heard.findings, heard.facts["workloads"]["lstm/fp32"]["batch_size"]) == ([], 2)


@pytest.mark.slow
def test_one_impossible_model_does_not_stop_the_next():
    heard = run_check("model.inference", models=["bert-base", "lstm"], precisions=["fp32"], **QUICK | {"heads": 5})
    assert heard.codes == ["model-not-run"] and "multiple of heads" in heard.findings[0].message
    assert list(heard.facts["workloads"]) == ["lstm/fp32"]


class Sleeper(workload.Workload):
    def __init__(self):
        self.spec, self.output = ModelSpec("lstm", "fp32", 1, ModelSettings(), Device.cpu()), torch.zeros(1)

    def step(self):
        time.sleep(0.001)

    def fault(self):
        return None


@pytest.mark.parametrize(("seconds", "stopped", "steps"), [(60, "steady", 16), (0, "seconds", 3)])
def test_timing_stops_when_steady_or_out_of_time(monkeypatch, seconds, stopped, steps):
    monkeypatch.setattr(workload, "wall_clock", lambda step, calls: 0.1)
    timed = workload.time_steps(Sleeper(), workload.stepper(Sleeper(), FaultInjector()), warmup=1, seconds=seconds)
    assert (timed.stopped, len(timed.timing.seconds)) == (stopped, steps)


def test_every_fourth_step_being_slow_lowers_throughput():
    assert workload.rates([1, 1, 1, 2] * 3, batch_size=10) == [8, 8, 8]
