"""Find parts that lose a little speed with every run."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nodeproof.judge.fleet.blocks import Block, Part
from nodeproof.judge.fleet.limits import by_part
from nodeproof.judge.fleet.robust import as_log_slowdown, median, small_sample_margin, spread
from nodeproof.records.table import Floats, Indices

_MIN_RUNS = 4
_MAX_RUNS = 24  # the newest; the pairs of runs grow with the square
_STANDARD_ERRORS = 6.0
# Over the whole series, a part must lose both this share of its speed and this share of its area's least fault.
_LEAST_SLOWDOWN = 0.02
_LEAST_SHARE_OF_EFFECT = 1 / 3
_AGREEING_PAIRS = 0.8  # of the pairs of runs must have the later one slower. A single step gives at most two thirds


class Drift(NamedTuple):
    row: int
    part: Part
    log_slowdown: float  # over the series
    runs: int  # that show it


def drifting(series: list[Floats], block: Block) -> Iterator[Drift]:
    """From a block's speeds in each run, oldest first."""
    series = series[-_MAX_RUNS:]
    if len(series) < _MIN_RUNS:
        return
    histories = _part_histories(series, block)
    runs = np.count_nonzero(~np.isnan(histories), axis=1)

    pairs = itertools.combinations(range(len(series)), 2)
    slopes = np.stack([(histories[:, late] - histories[:, early]) / (late - early) for early, late in pairs], axis=1)
    slope = median(slopes, 1, lean=-1)  # Theil and Sen's, which one bad day does not move
    total = slope * (runs - 1)

    least = as_log_slowdown(max(_LEAST_SLOWDOWN, _LEAST_SHARE_OF_EFFECT * block.rule.effect))
    is_large = total > np.maximum(least, _STANDARD_ERRORS * _standard_error(histories, slope, runs))
    is_gradual = np.count_nonzero(slopes > 0, axis=1) >= _AGREEING_PAIRS * runs * (runs - 1) / 2
    parts = list(block.parts)
    for index in np.flatnonzero((runs >= _MIN_RUNS) & is_large & is_gradual).tolist():
        row, part = divmod(index, len(parts))
        yield Drift(row, parts[part], float(total[index]), int(runs[index]))


def _part_histories(series: list[Floats], block: Block) -> Floats:
    """A row for each part of each node, with its log slowdown in each run against the last."""
    histories = np.stack([by_part(series[-1] - speeds, block).ravel() for speeds in series], axis=1)
    # Each node's runs are moved together, so that a node that missed some has no gaps.
    gaps_last = np.argsort(np.isnan(histories), axis=1, kind="stable")
    return np.take_along_axis(histories, gaps_last, axis=1)


def _standard_error(histories: Floats, slope: Floats, runs: Indices) -> Floats:
    """Of the change from the first run to the last, along a line that is fitted through evenly spaced runs."""
    step_noise, steps = spread(np.diff(histories, axis=1) - slope[:, None])
    run_noise = step_noise / math.sqrt(2) * small_sample_margin(steps)  # a step holds the noise of two runs
    error: Floats = run_noise * np.sqrt(12 * np.maximum(runs - 1, 0) / np.maximum(runs * (runs + 1), 1))
    return error
