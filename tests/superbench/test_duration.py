"""`duration` and `num_steps` of the models, which end the work whichever comes first."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from nodeproof.superbench.benchmarks import BENCHMARKS
from nodeproof.superbench.benchmarks.models import _length
from nodeproof.superbench.codes import Failure, ReturnCode
from nodeproof.workloads.models import workload
from nodeproof.workloads.models.settings import TorchSettings

LSTM = {"hidden_size": 16, "num_layers": 1, "input_size": 4, "seq_len": 4, "num_warmup": 1, "precision": "float32"}


class Counting(workload.Workload):
    """Each step takes one second."""

    def __init__(self, settings):
        self.spec = SimpleNamespace(settings=settings, device=None)
        self.seconds = 0

    def step(self):
        self.seconds += 1

    def fault(self):
        return None


@pytest.mark.parametrize(
    ("num_steps", "duration", "seconds"),
    [(0, 90, 90), (-100, 5000, 5000), (10**9, 90, 90), (2048, 90, 90), (8, 90, 10), (8, 0, 10), (8, -1, 10), (8, 1, 2)],
)
def test_the_first_limit_ends_the_work(monkeypatch, num_steps, duration, seconds):
    values = BENCHMARKS["pytorch-lstm"].values({"num_steps": num_steps, "duration": duration})
    settings = TorchSettings(**_length(values))
    work = Counting(settings)
    monkeypatch.setattr(workload, "time", SimpleNamespace(monotonic=lambda: work.seconds))
    monkeypatch.setattr(workload, "reset_peak", lambda device: None)
    timed = workload.time_steps(work, work.step, warmup=2, seconds=settings.seconds, steps=settings.steps)
    assert work.seconds == seconds and timed.timing.seconds


def test_no_limit_at_all_is_refused():
    with pytest.raises(Failure) as raised:
        BENCHMARKS["pytorch-lstm"].values({"num_steps": 0})
    assert raised.value.code == ReturnCode.BAD_ARGUMENT


@pytest.mark.slow
def test_ranks_stop_together_when_the_time_is_up(sb, config):
    entry = {
        "modes": [{"name": "torch.distributed", "proc_num": 2, "node_num": 1}],
        "frameworks": ["pytorch"],
        "models": ["lstm"],
        "parameters": {**LSTM, "no_gpu": True, "num_steps": -100, "duration": 2},
    }
    ended = sb("run", "-l", "localhost", "-c", config({"lstm_models": entry}), "--output-dir", "o")
    figures = json.loads(Path("o/results-summary.jsonl").read_text())
    assert ended.status == 0 and figures["lstm_models/pytorch-lstm/fp32_train_throughput"] > 0, ended.errors
