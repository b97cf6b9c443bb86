from dataclasses import replace

import pytest
import torch
from helpers.heard import Heard

from nodeproof.checks.context import Context
from nodeproof.checks.injection import BitFlip, NoOp
from nodeproof.records.inventory import Gpu
from nodeproof.suite.model.bert import CHECK, Settings
from nodeproof.workloads.bert import shape
from nodeproof.workloads.bert.lamb import Lamb
from nodeproof.workloads.bert.trainer import Trainer

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _small_vocabulary(monkeypatch):
    monkeypatch.setitem(shape.SIZES, "tiny", replace(shape.SIZES["tiny"], layers=1, vocabulary=500))


def run(**options):
    said, gpus = Heard(), [Gpu(index=0, uuid="GPU-0", name="Stand-in")]
    context = Context(check=CHECK, emit=said, gpus=gpus, simulated=True, **options)
    CHECK.run(context, Settings(seconds=0.01))
    return " ".join(finding.message for finding in said.findings), said.measurements


def test_a_healthy_device_passes_and_does_the_same_work_with_any_seed(nodeproof_seed):
    findings, measurements = run(seed=nodeproof_seed)
    assert findings == ""
    assert [(each.metric, each.verified) for each in measurements] == [("throughput", True), ("compute", True)]
    others = run(seed=nodeproof_seed + 1)[1]
    assert measurements[0].value / measurements[1].value == pytest.approx(others[0].value / others[1].value, rel=1e-4)


@pytest.mark.parametrize(("injector", "words"), [(BitFlip(), "different bits"), (NoOp(), "no step gave a result")])
def test_injected_faults_are_caught(injector, words):
    findings, measurements = run(saboteur=injector)
    assert (words in findings, measurements) == (True, [])


@pytest.mark.parametrize(("norm", "words"), [(1.0, "the loss went from"), (torch.nan, "not finite at step 1")])
def test_an_optimiser_that_does_nothing_is_caught(monkeypatch, norm, words):
    monkeypatch.setattr(Lamb, "step", lambda _: torch.tensor(norm))
    assert words in run()[0]


def test_a_wrong_gradient_is_caught(monkeypatch):
    honest, factors = Trainer.find_gradients, iter([1, 1.1])

    def skewed(trainer, batches):
        honest(trainer, batches)
        trainer.weights.gradients *= next(factors)

    monkeypatch.setattr(Trainer, "find_gradients", skewed)
    assert "GPU 0 computed a gradient of BERT in fp32 that is 10% off" in run()[0]
