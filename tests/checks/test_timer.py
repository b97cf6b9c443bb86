import itertools
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodeproof.checks.timer import AfterSamples, AfterSeconds, Timing, WhenSteady, is_steady, sample


def sample_times(times, **options):
    """With a clock that gives these times, and outputs that are always right."""
    times = iter(times)
    return sample(print, lambda: True, clock=lambda *_: next(times), calls=1, **options)


def test_the_sampler_times_only_the_operation_and_stops_at_a_wrong_output():
    events, answers = [], iter([True, True, True, False])

    def clock(operation, calls):
        events.append("timed")
        return 8.0

    def verify():
        events.append("verified")
        return next(answers)

    timing = sample(print, verify, seconds=1e9, clock=clock, prepare=lambda: events.append("poisoned"))
    assert events == ["poisoned", "timed", "verified"] * 4
    assert (timing.seconds, timing.verified) == ([2.0] * 3, False)


@pytest.mark.parametrize(("warm_up", "counted"), [(0, [1, 2]), (1, [2, 3]), (3, [4, 5])])
def test_warm_up_batches_are_not_counted(warm_up, counted):
    timing = sample_times(itertools.count(1), stop=AfterSamples(2), warm_up=warm_up)
    assert (timing.seconds, timing.stopped, timing.verified) == (counted, "count", True)


def test_a_wrong_output_in_the_warm_up_is_the_only_sample():
    timing = sample(print, lambda: False, seconds=1e9, clock=lambda *_: 8.0)
    assert (timing.seconds, timing.stopped, timing.verified) == ([2.0], "fault", False)
    assert timing.start <= timing.end


@pytest.mark.parametrize(
    ("options", "samples", "stopped"),
    [
        ({"seconds": 0}, 3, "seconds"),
        ({"stop": AfterSeconds(0, min_samples=5)}, 5, "seconds"),
        ({"stop": AfterSeconds(1e9, max_samples=7)}, 7, "count"),
    ],
)
def test_a_time_limit_keeps_within_its_counts(options, samples, stopped):
    timing = sample_times(itertools.repeat(1.0), **options)
    assert (len(timing.seconds), timing.stopped) == (samples, stopped)


def test_a_time_limit_counts_from_the_first_timed_batch():
    timing = Timing([1.0] * 3, start=time.monotonic() - 100)
    assert (AfterSeconds(99)(timing), AfterSeconds(200)(timing)) == ("seconds", None)


@pytest.mark.parametrize(("each", "samples"), [(0.1, 16), (0.06, 20), (0.045, 25)])
def test_a_steady_series_is_looked_at_ever_more_rarely_until_it_holds_a_second(each, samples):
    timing = sample_times(itertools.repeat(each), stop=WhenSteady(1e9))
    assert (len(timing.seconds), timing.stopped) == (samples, "steady")


@settings(max_examples=50, derandomize=True, deadline=None)
@given(step=st.floats(0.07, 10), count=st.integers(16, 200), drift=st.floats(0.05, 1))
def test_only_a_flat_series_is_steady(step, count, drift):
    assert is_steady([step] * count)
    assert not is_steady([step * (1 + drift * number / count) for number in range(count)])
