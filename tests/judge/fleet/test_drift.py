import math

import numpy as np
import pytest
from helpers.fleet_tables import block_of, zeros

from nodeproof.judge.fleet.drift import drifting


def drifts(log_slowdowns, area="host-link", jitter=0):
    """Of a node with these log slowdowns, among 200 that go up and down by `jitter`."""
    block = block_of(area)
    series = [zeros(201, block) + jitter * (run % 2) for run in range(len(log_slowdowns))]
    for speeds, log_slowdown in zip(series, log_slowdowns, strict=True):
        speeds[0] = -log_slowdown
    return list(drifting(series, block))


@pytest.mark.parametrize(("runs", "shown_by"), [(3, []), (4, [4]), (30, [24])])
def test_drift_takes_four_runs_and_looks_at_the_newest(runs, shown_by):
    assert [drift.runs for drift in drifts(np.linspace(0, 0.3, runs))] == shown_by


@pytest.mark.parametrize(("area", "least"), [("host-link", 0.02), ("disk", 0.1)])
def test_a_drift_must_be_worth_telling(area, least):
    assert not drifts(np.linspace(0, -math.log(1 - 0.98 * least), 5), area)
    assert drifts(np.linspace(0, -math.log(1 - 1.02 * least), 5), area)


def test_a_drift_must_be_six_standard_errors():
    noise_of_a_run = 0.02 / 1.2816 / math.sqrt(2)
    error = noise_of_a_run * math.sqrt(12 * 4 / (5 * 6))
    assert not drifts(np.linspace(0, 5.9 * error, 5), jitter=0.02)
    assert drifts(np.linspace(0, 6.1 * error, 5), jitter=0.02)


def test_four_fifths_of_the_pairs_of_runs_must_agree():
    assert not drifts([0, 0, 0, 0.1, 0.1, 0.2, 0.2])  # 16 of 21
    assert drifts([0, 0, 0, 0.1, 0.1, 0.2, 0.3])  # 17
