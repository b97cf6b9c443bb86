"""Find rows, columns and blocks that are wholly wrong, but too small for the tolerance of the whole to see.

One element that is wrong in its first digits may have cancelled. Most elements of a row do not do so by chance.
"""

import math
from collections.abc import Iterator

import numpy as np

from nodeproof.numerics.tolerance import Array, Precision, without_mask

Tile = dict[int, int]  # its length along each axis that it extends in

RUN = 8
BLOCK = 4
CHANCE = 1e-5  # that elements which cancel independently fill any one tile of a shape
PARTLY_CANCELLED = 4  # times the usual relative error
SHORT_TILE = 12  # fewer elements reach that by chance, so they must go further


def wholly_wrong(expected: Array, error: Array, precision: Precision, reference: Precision, terms: int) -> Array:
    """Which elements are wrong together with most of their neighbours. `reference` is the type that held `expected`."""
    magnitude = without_mask(expected)
    found = np.zeros(magnitude.shape, bool)
    if not magnitude.any():
        return found
    largest = magnitude.max()
    typical = np.quantile(magnitude[magnitude > 0], 0.75)
    # Below these, the reference is itself what cancellation left over, or the inputs underflowed.
    left_over = (math.sqrt(terms) + 4) * reference.sum_roundoff * typical
    underflow = 2 * precision.smallest * max(math.sqrt(terms), typical) + precision.flush_error(terms)
    if terms == 1:  # in the tail of a function, such as GELU's 1 + erf, neighbours do cancel together
        underflow += 4 * precision.sum_roundoff * largest
    judged = magnitude > max(left_over, underflow)
    noise = precision.noise(terms)
    share = min(2 * math.sqrt(noise), 0.5)  # half of the digits are gone
    wrong = judged & (error > share * magnitude + underflow)
    if not wrong.any():
        return found
    sizes = np.where(judged, magnitude / largest, 0)
    errors = np.where(judged, error / largest, 0)
    cancelled = np.zeros(magnitude.shape, bool)
    for tile in _tiles(magnitude.shape):
        counts = _sums(judged, tile)
        suspects = _beyond_chance(_sums(wrong, tile), counts, min(noise / share / 4, 0.25))
        if not suspects.any():
            continue
        tile_sizes, tile_errors = _sums(sizes, tile), _sums(errors, tile)
        lost = suspects & (tile_errors > share * tile_sizes)
        honest = _cancellation_error(tile_sizes, _sums(errors * ~wrong, tile), counts, lost)
        cancelled |= _spread(lost & (tile_errors <= honest), tile, magnitude.shape)
        found |= wrong & ~cancelled & _spread(lost, tile, magnitude.shape)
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
