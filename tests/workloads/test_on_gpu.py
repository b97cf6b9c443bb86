import pytest
from helpers.model_checks import run_command

pytestmark = pytest.mark.gpu
SMALL = {"layers": 2, "hidden_size": 256, "heads": 4, "key_value_heads": 2, "intermediate_size": 512}


def test_every_family_trains_and_infers_repeatably(tmp_path):
    models = ["resnet18", "alexnet", "lstm", "bert-base", "gpt2-small", "llama2-7b", "mixtral-8x7b"]
    settings = {**SMALL, "models": models, "batch_size": 8, "sequence_length": 64, "steps": 4, "deterministic": True}
    status, run = run_command(tmp_path, {"model.train": settings, "model.inference": dict(settings)})
    assert (status, run["findings"]) == (0, [])
    for result in run["checks"]:
        assert result["target"].startswith("gpu:") and len(result["facts"]["fingerprints"]) == len(models)


def test_large_models_are_verified_in_a_wider_type(tmp_path):
    settings = {"models": ["llama2-7b", "mixtral-8x7b"], "precisions": ["bf16", "fp32"], "layers": 4, "steps": 4}
    status, run = run_command(tmp_path, {"model.inference": settings})
    assert (status, run["findings"]) == (0, [])
    for name, facts in run["checks"][0]["facts"]["workloads"].items():
        print(name, facts["reference"], facts["error"], facts["tolerance"])
        assert facts["reference"].startswith("torch on the GPU") and facts["error"] < facts["tolerance"] / 2


def test_one_worker_starves_a_gpu(tmp_path):
    status, run = run_command(tmp_path, {"data.pipeline": {"model": "resnet18", "workers": 1, "seconds": 2}})
    assert status == 0, run["findings"]
    assert {result["facts"]["limit"] for result in run["checks"]} == {"decoding"}
