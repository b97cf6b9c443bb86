import math
from statistics import NormalDist

import numpy as np
import pytest

from nodeproof.judge.fleet.robust import median, small_sample_margin, spread, tail_sigmas


def sigma_of(values):
    return spread(np.array(values, np.float32))[0]


@pytest.mark.parametrize(("lean", "middle"), [(-1, 2), (0, 2.5), (1, 3)])
def test_a_median_passes_over_gaps_and_leans_as_asked(lean, middle):
    assert median(np.array([[4, math.nan, 1, 3, 2]], np.float32), 1, lean).tolist() == [middle]


def test_the_spread_of_a_normal_distribution_is_its_standard_deviation():
    values = [NormalDist(0, 2).inv_cdf((step + 0.5) / 2000) for step in range(2000)]
    assert sigma_of(values) == pytest.approx(2, rel=0.005)
    assert sigma_of([*values, *[50] * 500, math.nan]) == pytest.approx(2, rel=0.005)


def test_faults_raise_the_spread_only_so_far_and_gross_ones_not_at_all():
    assert sigma_of([1] * 60 + [8.8] * 40) == pytest.approx(2.076, abs=0.001)
    assert sigma_of([1] * 60 + [9.0] * 40) == pytest.approx(0.780, abs=0.001)


def test_a_small_sample_gets_a_margin():
    assert [small_sample_margin(count) for count in (6, 600)] == [2, 1.01]


def test_the_reach_of_a_tail_is_that_of_students_t():
    def beyond(t):  # with 4 degrees of freedom
        x = t / math.sqrt(4 + t * t)
        return 0.5 - 0.75 * x + 0.25 * x**3

    sigma = 1.5332 / 1.2816  # its 90th percentile over the normal one's
    band_share = beyond(3 * sigma) - beyond(5 * sigma)
    assert tail_sigmas(band_share, beyond(20)) == pytest.approx(20 / sigma, rel=0.005)
