"""Find rows, columns and blocks that are wholly wrong, but too small for the tolerance of the whole to see.

One element that is wrong in its first digits may have cancelled. Most elements of a row do not do so by chance.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nodeproof.numerics.short_lines import lost_short_lines
from nodeproof.numerics.tolerance import SUM_ROUNDINGS, Array, Precision, tail_error, without_mask

Tile = dict[int, int]  # its length along each axis that it extends in

RUN = 8
BLOCK = 4
CHANCE = 1e-5  # that elements which cancel independently fill any one tile of a shape
PARTLY_CANCELLED = 4  # times the usual relative error
SHORT_TILE = 12  # fewer elements reach that by chance, so they must go further
ONE_SIGN = 16  # so many elements of noise do not share a sign by chance


@dataclass(frozen=True)
class ComparedResult:
    actual: Array
    expected: Array
    error: Array
    precision: Precision
    reference: Precision  # the type that held `expected`
    terms: int
    scale: float | None

    @cached_property
    def magnitude(self) -> Array:
        return without_mask(self.expected)

    @cached_property
    def typical(self) -> float:
        return float(np.quantile(self.magnitude[self.magnitude > 0], 0.75))

    def left_over(self, held_in: Precision) -> float:
        """What a sum that cancels entirely may leave."""
        return (math.sqrt(self.terms) + 4) * held_in.sum_roundoff * max(self.typical, self.scale or 0)

    @cached_property
    def underflow(self) -> Array | float:
        """The error that is honest however small an element is."""
        inputs = 2 * self.precision.smallest * max(math.sqrt(self.terms), self.typical)
        underflow = inputs + self.precision.flush_error(self.terms)
        if self.terms > 1:
            return underflow
        # In the tail of a function, such as GELU's 1 + erf, neighbours do cancel together.
        shifted = 4 * self.precision.sum_roundoff * float(self.magnitude.max())
        return underflow + np.maximum(shifted, tail_error(self.magnitude, self.precision, self.terms))

    @cached_property
    def judged(self) -> Array:
        """Not where the reference is itself what cancellation left over, or the inputs underflowed."""
        return np.asarray(self.magnitude > np.maximum(self.left_over(self.reference), self.underflow))

    @property
    def share(self) -> float:
        """The relative error at which half of the digits are gone."""
        return min(2 * math.sqrt(self.precision.noise(self.terms)), 0.5)

    @cached_property
    def wrong(self) -> Array:
        return np.asarray(self.judged & (self.error > self.share * self.magnitude + self.underflow))


def wholly_wrong(result: ComparedResult) -> Array:
    """Which elements are wrong together with most of their neighbours."""
    if not result.magnitude.any():
        return np.zeros(result.error.shape, bool)
    return np.asarray(_lost(result) | _filled(result))


def _lost(result: ComparedResult) -> Array:
    """Small values that have lost their digits."""
    wrong, judged, share, shape = result.wrong, result.judged, result.share, result.error.shape
    found = np.zeros(shape, bool)
    if not wrong.any():
        return found
    largest = result.magnitude.max()
    sizes = np.where(judged, result.magnitude / largest, 0)
    errors = np.where(judged, result.error / largest, 0)
    cancelled = np.zeros(shape, bool)
    for tile in _tiles(shape):
        counts = _sums(judged, tile)
        suspects = _suspects(result, tile, counts)
        if not suspects.any():
            continue
        tile_sizes, tile_errors = _sums(sizes, tile), _sums(errors, tile)
        lost = suspects & (tile_errors > share * tile_sizes)
        honest = _cancellation_error(tile_sizes, _sums(errors * ~wrong, tile), counts, lost)
        cancelled |= _spread(lost & (tile_errors <= honest), tile, shape)
        found |= wrong & ~cancelled & _spread(lost, tile, shape)
    return found


def _suspects(result: ComparedResult, tile: Tile, counts: Array) -> Array:
    """The tiles with more wrong elements than chance explains."""
    noise = result.precision.noise(result.terms)
    suspects = _beyond_chance(_sums(result.wrong, tile), counts, min(noise / result.share / 4, 0.25))
    axis, length = next(iter(tile.items()))
    whole_line = len(tile) == 1 and length == result.error.shape[axis]
    if whole_line and length < RUN:
        lines = lost_short_lines(result.actual, result.magnitude, result.error, result.wrong, axis, CHANCE)
        suspects = suspects | lines
    if result.scale is None:
        return suspects
    # The caller says that parts may cancel. That leaves noise, not a line of zeros amid values of the usual size.
    usual_size = result.typical > result.scale * result.share
    return np.asarray(suspects & (_sums(result.actual != 0, tile) == 0) & (whole_line and usual_size))


def _filled(result: ComparedResult) -> Array:
    """Parts that should be exactly zero, such as padding, but hold something other than the noise of a sum."""
    shape = result.error.shape
    found = np.zeros(shape, bool)
    lost_by_reference = 2 * result.reference.roundoff * result.typical + result.reference.smallest_normal
    floor = SUM_ROUNDINGS * result.left_over(result.precision) + result.underflow + lost_by_reference
    filled = (result.expected == 0) & (result.error > floor)
    if not filled.any():
        return found
    others = result.error[result.magnitude > 0] / result.typical
    usual_error = result.typical * math.sqrt(np.square(others).mean())
    large = filled & (result.error > PARTLY_CANCELLED * usual_error) & (result.scale is None)
    signed = result.expected.real.min() < 0  # behind a ReLU, noise has one sign too
    for tile in _tiles(shape):
        counts = _sums(np.ones(shape), tile)
        zeros = _sums(result.expected == 0, tile) == counts
        too_large = (2 * _sums(large, tile) > counts) & (counts > 1)
        one_sign = np.abs(_sums(np.where(filled, np.sign(result.actual.real), 0), tile)) == counts
        found |= filled & _spread(zeros & (too_large | (one_sign & signed & (counts >= ONE_SIGN))), tile, shape)
    return found


def _tiles(shape: tuple[int, ...]) -> Iterator[Tile]:
    """Whole lines along each axis, then short runs, then blocks of each matrix."""
    axes = [axis for axis, length in enumerate(shape) if length > 1]
    yield from ({axis: shape[axis]} for axis in axes)
    yield from ({axis: RUN} for axis in axes if shape[axis] > RUN)
    if len(axes) > 1:
        yield dict.fromkeys(axes[-2:], BLOCK)


def _sums(values: Array, tile: Tile) -> Array:
    for axis, length in tile.items():
        values = np.add.reduceat(values, np.arange(0, values.shape[axis], length), axis, dtype=np.float64)
    return values


def _spread(flags: Array, tile: Tile, shape: tuple[int, ...]) -> Array:
    """From one flag for each tile to one for each element."""
    for axis, length in tile.items():
        flags = flags.take(np.arange(shape[axis]) // length, axis)
    return flags


def _beyond_chance(wrong: Array, judged: Array, chance_of_one: float) -> Array:
    """Tiles of which at least half is wrong, and more than the binomial tail allows."""
    log_choices = np.minimum(judged * math.log(2), (judged - wrong) * np.log(np.maximum(judged, 1)))
    log_chance = log_choices + wrong * math.log(chance_of_one)
    return np.asarray((2 * wrong >= judged) & (log_chance < math.log(CHANCE / wrong.size)))


def _cancellation_error(sizes: Array, errors: Array, counts: Array, lost: Array) -> float:
    """The error that a tile may honestly have however small it is, or 0 if whole tiles do not cancel in this result.

    They do where one sum is a factor of a whole row, as in an outer product. For each such row that cancelled
    entirely and looks `lost`, many more cancelled in part, and those have as large an error.
    """
    sound = (sizes > 0) & ~lost
    if not sound.any():
        return 0.0
    relative = errors[sound] / sizes[sound]
    unusual = PARTLY_CANCELLED * np.median(relative) * np.maximum(SHORT_TILE / counts[sound], 1)
    witnesses = errors[sound][relative > unusual]
    return PARTLY_CANCELLED * float(witnesses.max(initial=0)) if witnesses.size >= lost.sum() else 0.0
