"""Merging a second attempt into the first."""

from dataclasses import replace

import pytest

from nodeproof.records.results import Finding, Measurement, Result
from nodeproof.runner.confirm import with_second_attempt


def attempt(value, start, *, better="higher", verified=True, **fields):
    measurement = Measurement(metric="m", value=value, unit="GB/s", better=better, verified=verified, start=start)
    return Result(name="site.fill", target="gpu:0", gpu=0, measurements=[measurement], **{"status": "passed", **fields})


def figure_of(result):
    (measurement,) = result.measurements
    return measurement.value, measurement.start


@pytest.mark.parametrize(
    ("better", "second", "kept"),
    [("higher", 9, (9, 20)), ("higher", 1, (5, 10)), ("lower", 9, (5, 10)), ("lower", 1, (1, 20))],
)
def test_the_better_figure_is_kept_with_its_own_times(better, second, kept):
    merged = with_second_attempt(attempt(5, 10, better=better), attempt(second, 20, better=better), same_run=True)
    assert (figure_of(merged), merged.attempts) == (kept, 2)


def test_a_figure_from_another_run_takes_the_first_run_s_times():
    assert figure_of(with_second_attempt(attempt(5, 10), attempt(9, 20), same_run=False)) == (9, 10)


@pytest.mark.parametrize("second", [attempt(9, 20, verified=False), attempt(9, 20, status="crashed")])
def test_a_figure_without_a_proof_replaces_nothing(second):
    assert figure_of(with_second_attempt(attempt(5, 10), second, same_run=True)) == (5, 10)


def test_the_faults_of_the_second_attempt_are_kept():
    observed = [Finding("wrong-answer", "fail", "Wrong."), Finding("not-seen", "warn", "Hidden.")]
    second = replace(attempt(9, 20), status="error", cause="cuda-hardware-error", observed=observed)
    merged = with_second_attempt(attempt(5, 10), second, same_run=True)
    assert [(f.code, f.severity) for f in merged.observed] == [
        ("wrong-answer", "fail"),
        ("cuda-hardware-error", "fail"),
    ]
