"""A run that is cancelled before it has seen the node."""

import threading

import pytest
from helpers import h100

from nodeproof.records.limits import Limits
from nodeproof.runner.options import Options
from nodeproof.runner.selftest import run_selftest
from nodeproof.runner.supervisor import run_node

pytestmark = pytest.mark.slow


def test_an_interrupted_survey_misses_no_gpu_and_blames_no_driver(tmp_path, monkeypatch):
    monkeypatch.setenv(*h100.recording(tmp_path).popitem())
    (cancel := threading.Event()).set()
    run = run_node(Options(only=["gpu.health"], limits=Limits(gpus=1)), cancel=cancel)
    assert (run.verdict, [finding.code for finding in run.findings]) == ("incomplete", ["interrupted"])
    outcome = run_selftest("gpu:0", 0, cancel.is_set)
    assert (outcome.verdict, outcome.detail) == ("incomplete", "it was interrupted")
