"""The one launcher of ranks, as a check and as training use it."""

import os
import threading
import time

import pytest
from helpers.heard import Heard

from nodeproof.checks.context import Context
from nodeproof.checks.ranks import Rendezvous, run_ranks
from nodeproof.errors import CannotTest, InputError
from nodeproof.suite.registry import find_check
from nodeproof.train import ranks as training

pytestmark = pytest.mark.slow
ECC_ERROR = RuntimeError("CUDA error: uncorrectable ECC error encountered")


def fail_as(error):
    if error is None:
        os._exit(0)
    raise error


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (ECC_ERROR, "cuda-hardware-error"),
        (CannotTest("in use", "gpu-busy"), "gpu-busy"),
        (KeyError("a"), "rank-failed"),
        (None, "rank-failed"),
    ],
)
def test_one_failing_rank_ends_a_check_with_its_cause(error, cause):
    def work(context, rank):
        if rank.number == 1:
            fail_as(error)
        time.sleep(600)

    with pytest.raises(CannotTest, match="rank 1") as raised:
        run_ranks(Context(check=find_check("net.collectives"), emit=Heard()), 2, Rendezvous(), work)
    assert raised.value.cause == cause


def train_failing(ranks, error, monkeypatch):
    monkeypatch.setattr(training, "gpu_count", lambda: 0)

    def work(group):
        if group.rank == ranks - 1:
            raise error
        time.sleep(600)

    training.run_data_parallel(work, ranks, cpu=True, cancel=threading.Event())


@pytest.mark.parametrize("ranks", [1, 2])
def test_training_recognises_a_hardware_error(ranks, monkeypatch):
    with pytest.raises(CannotTest) as raised:
        train_failing(ranks, ECC_ERROR, monkeypatch)
    assert raised.value.cause == "cuda-hardware-error"


def test_bad_input_that_a_rank_finds_stays_bad_input(monkeypatch):
    with pytest.raises(InputError):
        train_failing(2, InputError("is empty", "text.txt"), monkeypatch)
