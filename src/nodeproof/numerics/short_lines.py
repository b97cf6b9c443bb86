"""Find wrong lines that are too short for a count of wrong elements to rule out chance, as in a classifier's head."""

import numpy as np

from nodeproof.numerics.tolerance import Array

# From these correlations between neighbours, they may cancel together.
SHARED_ERROR = 0.5
SHARED_SIZE = 0.95


def lost_short_lines(actual: Array, magnitude: Array, error: Array, wrong: Array, axis: int, chance: float) -> Array:
    """One flag for each line along `axis`: it is all wrong, and either all zero or too small to have cancelled."""
    all_wrong = wrong.all(axis, keepdims=True)
    if not all_wrong.any():
        return np.asarray(all_wrong)
    actual, magnitude, error, wrong = (_lines(each, axis) for each in (actual, magnitude, error, wrong))
    lost = wrong.all(1)
    sound = ~lost & magnitude.all(1)
    if not sound.any() or _cancel_together(magnitude[sound], error[sound]):
        return np.zeros(all_wrong.shape, bool)
    # A result that rounds or clips values to zero does so in lone elements first.
    lone_zeros = (wrong & (actual == 0))[~lost].any()
    zeroed = ~actual.any(1) & ~lone_zeros
    chances = np.minimum(magnitude / np.median(magnitude[sound], 0), 1).prod(1)
    tiny = chances < chance / len(chances)
    if (tiny & sound).sum() > (tiny & lost).sum():  # then lines are small by their scale, and some of them cancel
        tiny[:] = False
    return np.asarray(lost & (zeroed | tiny)).reshape(all_wrong.shape)


def _lines(values: Array, axis: int) -> Array:
    return np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis])


def _cancel_together(magnitude: Array, error: Array) -> bool:
    """Whether the elements of a line share their size or their error, as they do where one sum is a factor of all."""
    return _correlation(magnitude) > SHARED_SIZE or _correlation(error / magnitude) > SHARED_ERROR


def _correlation(lines: Array) -> float:
    """Between the logarithms of the first two elements of each line."""
    logs = np.log(lines[lines.all(1), :2])
    if len(logs) < 3 or not logs.std(0).all():
        return 0.0
    return float(np.corrcoef(logs.T)[0, 1])
